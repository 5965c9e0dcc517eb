"""A bounded record of the training rows, by which they are known in any file and any order."""

from dataclasses import dataclass

import numpy as np

from pairmine.store import Vectors

MOST_HASHES = 1 << 20


@dataclass(frozen=True)
class Overlap:
    """The rows of a store that a model was fitted on."""

    places: np.ndarray  # of those that are known for certain
    count: int  # an estimate, unless `is_exact`
    is_exact: bool = True


def record(vectors: Vectors) -> np.ndarray:
    """The lowest of the rows' distinct hashes, in order: all of them, or a fair sample."""
    return np.unique(vectors.hashes)[:MOST_HASHES].copy()


def overlap(recorded: np.ndarray, vectors: Vectors) -> Overlap:
    hashes = vectors.hashes
    places = np.flatnonzero(recorded.take(recorded.searchsorted(hashes), mode="clip") == hashes)
    if len(recorded) < MOST_HASHES:
        return Overlap(places, len(places))
    # A full record speaks only for the hashes up to its last, and those rows stand for the rest.
    covered = int((hashes <= recorded[-1]).sum()) or 1
    return Overlap(places, round(len(places) / covered * len(hashes)), is_exact=False)
