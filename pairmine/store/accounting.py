"""Saying where every row of an input went."""

import numpy as np

from pairmine.store.store import Store, encode

MOST_NAMED = 10


def account(*used: Store) -> list[str]:
    """A note on the rows that are in none of these views of one input, if there are any."""
    store = used[0]
    left = np.ones(store.vectors.starts[-1], bool)
    for view in used:
        left[view.rows] = False
    total, count = len(left), int(left.sum())
    if not count:
        return []
    reasons = {"invalid": int(left[store.invalid].sum())}
    left[store.invalid] = False
    if "split" in store.column_names and all(view.split_name != "all" for view in used):
        splits, codes = encode(store.metadata["split"])
        taken = np.concatenate([np.unique(codes[view.rows]) for view in used])
        elsewhere = left & ~np.isin(codes, taken)
        nowhere, *counts = np.bincount(codes[elsewhere] + 1, minlength=len(splits) + 1).tolist()
        others = [(split, n) for split, n in zip(splits.tolist(), counts, strict=True) if n]
        reasons |= {f"in the split {split!r}": n for split, n in others[:MOST_NAMED]}
        reasons["in further splits"] = sum(n for _, n in others[MOST_NAMED:])
        reasons["in no split"] = nowhere
        left &= ~elsewhere
    if "label" in store.column_names:
        reasons["without a label"] = store.metadata["label"].filter(left).null_count
    reasons["not selected"] = count - sum(reasons.values())
    parts = ", ".join(f"{n:,} {reason}" for reason, n in reasons.items() if n)
    return [f"Of {total:,} rows, {total - count:,} were used. Left out: {parts}."]
