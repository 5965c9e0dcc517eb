"""`mine_pairs`: from labelled embeddings to a pair set."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pairmine.errors import PairmineError
from pairmine.mining import exact
from pairmine.mining.edges import Edges
from pairmine.mining.engines import Miner
from pairmine.mining.index import index_folder
from pairmine.mining.pairs import Pairs, to_table
from pairmine.mining.pull import CANDIDATES, default_pull_below, sample_pull
from pairmine.mining.selection import Selection, checked_cosine, cross_pairs
from pairmine.outputs import PathLike, check_target
from pairmine.store import Store, as_store


def mine_pairs(
    X: Any,
    y: Any = None,
    *,
    push_pairs: int | None = None,
    push_above: float | None = None,
    neighbors: int | None = None,
    pull_below: float | None = None,
    engine: str = "auto",
    recall: float = 0.99,
    memory: int | str | None = None,
    device: str = "auto",
    split: str | None = None,
    skip_invalid: bool = False,
    seed: int = 0,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> Pairs:
    """Find close pairs from different classes, and sample distant pairs within each class.

    Args:
        X: Embeddings (rows x width), or a store or path that holds them with their labels.
        y: A label for each row, integers or strings.
        push_pairs: Select this many of the closest cross-class pairs. The default is one for
            each row, but at most a tenth of all cross-class pairs.
        push_above: Or select every cross-class pair above this cosine.
        neighbors: Or select each row's nearest this many rows of other classes.
        pull_below: Pull partners lie below this cosine. The default is the first quartile of
            same-class cosines.
        engine: "exact", "faiss" (approximate, with a measured recall) or "auto" (the faster).
        recall: The share of the true pairs that the faiss engine must find.
        memory: Working memory, such as "4G". The default is half of the machine's.
        device: "cpu", "cuda" (all GPUs), or "auto" for the GPUs, if any, on a large job.
        split: The split to mine. The default is "train" if there is a split column.
        skip_invalid: Leave out null, zero and non-finite rows instead of refusing them.
        seed: For the pull set and the faiss engine's samples.
        output: Also save the pair set here; `overwrite` lets it replace an earlier one.
    """
    if output is not None:
        check_target(output, "pair set", overwrite)
    pull_below = checked_cosine("pull_below", pull_below)
    store = training_rows(as_store(X, y, skip_invalid=skip_invalid), split)
    selection = Selection.checked(push_pairs, push_above, neighbors).or_default(store.labels)
    miner = miner_for(
        store, selection, engine=engine, recall=recall, memory=memory, device=device, seed=seed
    )
    found = miner.run()
    push, notes = found.edges.unordered() if neighbors else found.edges, found.notes

    if pull_below is None:
        pull_below = default_pull_below(store.vectors, store.labels, seed)
    quota = len(push) // len(store.classes)
    pull = sample_pull(store.vectors, store.labels, pull_below, quota, seed)

    highest = float(push.cosine.max()) if len(push) else _highest_cosine(miner)
    if not len(push):
        notes.append(nothing_selected(push_above, highest))
    elif len(push) < (push_pairs or 0):
        notes.append(f"There are only {len(push):,} cross-class pairs, so all were selected.")
    if pull.over_quota or 0 < len(push) < len(store.classes):
        notes.append(f"Pull pairs were capped at {quota:,} per class (push pairs / classes).")
    if pull.gave_up:
        notes.append(
            f"{pull.gave_up:,} rows drew no pull partner: none was distant enough among "
            f"{CANDIDATES[-1]:,} sampled from their class."
        )
    info = {
        "rows": len(store),
        "input_rows": int(store.vectors.starts[-1]),
        "classes": len(store.classes),
        "split": store.split_name,
        "cross_class_pairs": cross_pairs(store.labels),
        "selection": asdict(selection),
        "push_pairs": len(push),
        "lowest_cosine": float(push.cosine.min()) if len(push) else None,
        "highest_cosine": highest,
        "pull_below": pull_below,
        "pull_pairs": len(pull.edges),
        "engine": found.engine,
        "recall": asdict(found.recall),
        "gpus": miner.job.kernels.gpus,
        "share_scanned": found.scanned,
        "seed": int(seed),
        "notes": notes,
        "fingerprint": store.fingerprint,
    }
    pairs = Pairs(to_table(push, store), to_table(pull.edges, store), info)
    if output is not None:
        pairs.save(output, overwrite=overwrite)
    return pairs


def training_rows(store: Store, split: str | None) -> Store:
    """The labelled rows of the training split, which must hold two classes or more."""
    store = store.split(split, default="train").labelled()
    if len(store.classes) < 2:
        raise PairmineError(
            f"Every row has the label {store.classes.tolist()[0]!r}, and with one class there are "
            "no cross-class pairs. Check --label-column and --split."
        )
    return store


def miner_for(store: Store, selection: Selection, **options: Any) -> Miner:
    return Miner(
        store.vectors, store.labels, selection, index_folder=index_folder(store), **options
    )


def nothing_selected(threshold: float | None, highest: float) -> str:
    return (
        f"No cross-class pair is above {threshold}; the highest cosine seen is {highest:.4f}. "
        "Lower --push-above, or select by count with --push-pairs."
    )


def _highest_cosine(miner: Miner) -> float:
    """Among all rows if they are few, or else among some thousands that span two classes."""
    rows = np.random.default_rng(0).permutation(len(miner.labels))
    stranger = rows[miner.labels[rows] != miner.labels[rows[0]]][:1]
    best: Edges = exact.closest(miner.job, np.union1d(rows[:8192], stranger), 1)
    return float(best.cosine[0])
