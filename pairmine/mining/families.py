"""Families of copies and near-copies, which count as one example when rows are held out.

No fixed cosine tells a copy from a neighbour on every encoder. So near-copies are rows that are
close to each other and set apart from all the rest by a gap. Ordinary neighbours lie at steadily
growing distances, and so do not chain.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pairmine.mining.sampling import random_for
from pairmine.runtime.machine import map_on_cores, serial_kernels, spans
from pairmine.store import Vectors
from pairmine.store.sorting import group_by

GAP = 0.65  # the farthest copy's distance, as a share of the nearest other row's
# How far a copy may lie, as a share of the distance between random rows. A crowd is more likely
# a kind of thing than copies of one, so from FEW rows on the limit shrinks.
WIDEST, TIGHTEST, FEW = 0.45, 0.1, 8
WHOLE_ROWS = 8192  # up to here every pair is compared; beyond, only those within a bucket
FEWEST_BUCKET_ROWS = 1024
MOST_PIVOTS = 128
MOST_ROUNDS = 8
BATCH_ROWS = 1024


def families(vectors: Vectors, labels: np.ndarray) -> np.ndarray:
    """Number each row's family from 0. A row keeps its number however the rows are ordered.

    Equal rows are always one family. Near-copies are sought within buckets of nearby rows, cut anew
    until a round adds little, so the time grows as n log n. A family may span classes: `labels`
    (codes from 0) only keep a tight class from being taken for one.
    """
    _, firsts, copy_of = np.unique(vectors.hashes, return_index=True, return_inverse=True)
    # From here on the rows are distinct, and in an order that their content decides.
    distinct, count = vectors.select(firsts), len(firsts)
    largest = np.zeros(count, np.int64)
    class_sizes = np.bincount(np.unique(labels.astype(np.int64) * count + copy_of) // count)
    np.maximum.at(largest, copy_of, class_sizes[labels] // 2)
    family, rng = np.arange(count), random_for("families")
    with serial_kernels() as cores:
        sample = distinct.unit(slice(WHOLE_ROWS // 2))
        spread = float(2 * sample.var(dim=0, correction=0).sum()) ** 0.5
        link = partial(_links, distinct, largest, spread)
        bucket_rows = max(FEWEST_BUCKET_ROWS, WHOLE_ROWS**2 // count)
        for _ in range(1 if count <= bucket_rows else MOST_ROUNDS):
            buckets = list(_buckets(distinct, np.arange(count), bucket_rows, rng, cores))
            i, j = family[np.concatenate(list(map_on_cores(link, buckets, cores)), axis=1)]
            before = family.max() + 1
            family = joined(i, j, before)[family]
            after = family.max() + 1
            if before - after <= max((count - after) / 100, count / 10_000):
                break
    return family[copy_of]


def joined(i: np.ndarray, j: np.ndarray, count: int) -> np.ndarray:
    """New numbers for `range(count)`, in which every `i` has the same one as its `j`."""
    graph = coo_array((np.ones(len(i), bool), (i, j)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _buckets(
    vectors: Vectors, rows: np.ndarray, most: int, rng: np.random.Generator, cores: int
) -> Iterator[np.ndarray]:
    """`rows` divided by their nearest of some drawn rows, until no bucket has more than `most`."""
    if len(rows) <= most:
        yield rows
        return
    drawn = rng.choice(rows, min(MOST_PIVOTS, 2 * len(rows) // most + 1), replace=False)
    pivots = vectors.unit(drawn)
    # Rows near the mean are close to everything, so uncentred pivots make very uneven buckets.
    centre = vectors.unit(rows[:BATCH_ROWS]).mean(dim=0)
    pivots = torch.nn.functional.normalize(pivots - centre)
    nearest = np.empty(len(rows), np.int64)
    for span, found in vectors.select(rows).map(
        lambda span, unit: (span, ((unit - centre) @ pivots.T).numpy().argmax(axis=1)), cores
    ):
        nearest[span] = found
    if np.bincount(nearest).max() > 0.95 * len(rows):  # too alike for the pivots to tell apart
        nearest = np.arange(len(rows)) % 2
    for _, places in group_by(nearest):
        yield from _buckets(vectors, rows[places], most, rng, cores)


def _links(vectors: Vectors, largest: np.ndarray, spread: float, rows: np.ndarray) -> np.ndarray:
    """Pairs (2 x n) of `rows` that each lie on the near side of the other's last gap.

    `largest` is the most rows that each row's family may have. Distances here are squared.
    """
    x = vectors.unit(rows)
    x -= x.mean(dim=0)  # or rounding would swamp small distances
    squares = x.square().sum(dim=1)
    sizes = np.arange(1, len(rows))
    limits = (spread * np.clip(WIDEST * np.sqrt(FEW / sizes), TIGHTEST, WIDEST)) ** 2
    near = np.zeros((len(rows), len(rows)), bool)
    for span in spans(len(rows), BATCH_ROWS):
        apart = torch.addmm(squares, x[span], x.T, alpha=-2).add_(squares[span, None]).numpy()
        close = np.flatnonzero(np.count_nonzero(apart <= (WIDEST * spread) ** 2, axis=1) > 1)
        apart = apart[close].clip(min=1e-5 * float(squares.max()))  # below this is rounding
        ranked = np.sort(apart, axis=1)
        inner, outer = ranked[:, :-1], ranked[:, 1:]
        has_gap = (inner < GAP**2 * outer) & (inner <= limits)
        has_gap &= sizes <= largest[rows[span][close], None]
        near[span][close] = apart <= np.max(inner, axis=1, where=has_gap, initial=-1)[:, None]
    linked = np.flatnonzero(np.count_nonzero(near, axis=1) > 1)
    partners = (near[linked] & near[:, linked].T).argmax(axis=1)  # at worst, the row itself
    return rows[np.stack([linked, partners])]
