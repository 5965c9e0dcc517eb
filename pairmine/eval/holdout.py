"""Holding rows out for scoring, so that nothing scored has been seen in training."""

import numpy as np

from pairmine.errors import PairmineError
from pairmine.mining.families import joined
from pairmine.mining.sampling import random_for
from pairmine.store import Store
from pairmine.store.sorting import group_by
from pairmine.store.store import encode
from pairmine.store.values import tidy

SHARE = 0.2


def hold_out(
    store: Store, family: np.ndarray, column: str | None, seed: int
) -> tuple[Store, Store, list[str]]:
    """The rows to train on, a fifth of each class to score, and notes on the division.

    No `family`, and no value of `column`, lies on both sides.
    """
    units, notes = family, []
    if column is not None:
        values = encode(tidy(store.column(column), column))[1].astype(np.int64)
        if missing := int((values < 0).sum()):
            notes.append(f"Rows with no value of {column!r}, divided at random: {missing:,}.")
        values = np.where(values < 0, values.max() + 1 + family, values)
        # Each row ties its value to the value of one row of its family.
        eldest = np.unique(family, return_index=True)[1][family]
        units = joined(values, values[eldest], values.max() + 1)[values]
        if np.bincount(units).max() > max(np.bincount(values).max(), SHARE * len(store)):
            units = values  # a few stray copies would tie most of the values together
    held = held_rows(store.labels, units, SHARE, seed)
    scored = held & ~np.isin(family, family[~held])
    if not scored.any():
        what = "rows, counting copies as one," if column is None else f"values of {column!r}"
        raise PairmineError(
            f"There are too few {what} to hold any out and still train on every class. "
            "Use fit instead of run, or add a split column."
        )
    if copies := int((np.bincount(family)[family] > 1).sum()):
        notes.append(f"Rows with copies or near-copies, kept from crossing sides: {copies:,}.")
    if unscored := int(held.sum() - scored.sum()):
        notes.append(f"Held-out rows not scored, being copies of training rows: {unscored:,}.")
    rows = "random rows" if column is None else f"rows with their own values of {column!r}"
    first = f"There was no test split, so {held.sum():,} {rows} were held out for scoring."
    return store.select(~held), store.select(scored), [first, *notes]


def held_rows(strata: np.ndarray, units: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask of whole `units` that make about `share` of each stratum, and never all of one."""
    sizes, rows_in = np.bincount(units), np.bincount(strata)
    # A unit is drawn with the smallest stratum that it touches, which has the fewest to draw from.
    by_size = np.argsort(rows_in, kind="stable")
    homes = np.full(len(sizes), len(rows_in))
    np.minimum.at(homes, units, np.argsort(by_size)[strata])
    order = random_for("hold out", seed).permutation(len(sizes))
    order = order[sizes[order] > 0]
    held = np.zeros(len(sizes), bool)
    for _, places in group_by(homes[order]):
        drawn = order[places]
        wanted = round(share * sizes[drawn].sum())
        # Units that would overshoot on their own come last, the smallest first.
        drawn = drawn[np.argsort(np.maximum(sizes[drawn], wanted), kind="stable")]
        count = np.count_nonzero(np.cumsum(sizes[drawn]) - sizes[drawn] / 2 < wanted)
        held[drawn[: min(max(count, wanted > 0), len(drawn) - 1)]] = True
    emptied = np.bincount(strata, held[units]) == rows_in
    for stratum in np.flatnonzero(emptied & (rows_in > 0)):
        held[units[strata == stratum].min()] = False
    return held[units]
