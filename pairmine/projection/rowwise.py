"""Small operations on many rows, which fitting, scoring and the report share."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from pairmine.store import Vectors
from pairmine.store.sorting import group_by


def joint_groups(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Number each row's combination of codes from 0, in sorted order. -1 is one more code."""
    groups = np.zeros(1, np.int64)
    for codes in columns:
        # Renumbering after each column keeps the keys small, however many columns there are.
        groups = np.unique(groups * (int(codes.max(initial=0)) + 2) + codes, return_inverse=True)[1]
    return groups


def turns_in_class(labels: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its class come before it."""
    turns = np.empty(len(labels), int)
    for _, places in group_by(labels):
        turns[places] = np.arange(len(places))
    return turns


def class_sums(labels: torch.Tensor, rows: torch.Tensor, classes: int) -> torch.Tensor:
    return rows.new_zeros(classes, rows.shape[1]).index_add_(0, labels, rows)


def map_rows(vectors: Vectors, function: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """`function(unit rows)` for all the rows, in batches, with one result for each."""
    return collect(vectors.map(lambda span, unit: (span, function(unit))), len(vectors))


def collect(batches: Iterable[tuple[slice, torch.Tensor]], rows: int) -> torch.Tensor:
    # Filled as it goes: kept batches would pin the heap between them, as much as a full copy.
    for span, part in batches:
        if span.start == 0:
            results = part.new_empty((rows, *part.shape[1:]))
        results.numpy()[span] = part.numpy()  # torch would start threads against the workers'
    return results
