"""Numbering, ranking and summing rows by their class or group."""

from collections.abc import Iterable

import numpy as np
import torch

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
