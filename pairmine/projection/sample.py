"""The rows in which shortcuts are sought."""

from dataclasses import dataclass

import numpy as np
import torch

from pairmine.projection.applying import map_rows
from pairmine.projection.groupby import turns_in_class
from pairmine.projection.problem import Problem

MOST_ROWS = 1 << 17
MOST_CLASSES = 32
FEWEST_CLASS_ROWS = 30
MOST_COMPONENTS = 128
ROWS_PER_COMPONENT = 12


@dataclass(frozen=True)
class Sample:
    """The rows searched, on their leading principal axes."""

    rows: np.ndarray
    labels: torch.Tensor  # renumbered over the classes searched
    axes: torch.Tensor
    z: torch.Tensor
    notes: list[str]


def draw_sample(problem: Problem) -> Sample | None:
    """None if there is too little data to search."""
    store, notes = problem.store, []
    rng = np.random.default_rng(problem.settings.seed)
    usable = np.ones(len(store), bool)
    usable[problem.suspects] = False
    sizes = np.bincount(store.labels[usable], minlength=len(store.classes))
    classes = np.flatnonzero(sizes >= FEWEST_CLASS_ROWS)
    if len(classes) < 2 or store.width < 8:
        return None
    if len(classes) > MOST_CLASSES:
        confusion = np.bincount(store.labels[problem.push.both_ways().i], minlength=len(sizes))
        classes = np.sort(classes[np.argsort(-confusion[classes], kind="stable")[:MOST_CLASSES]])
    if len(classes) < len(sizes):
        notes.append(
            f"The search for shortcuts covered {len(classes)} of {len(sizes):,} classes: at most "
            f"the {MOST_CLASSES} most confused, of those with {FEWEST_CLASS_ROWS} rows or more."
        )
    rows = rng.permutation(np.flatnonzero(usable & np.isin(store.labels, classes)))
    if len(rows) > MOST_ROWS:
        # Small classes are kept whole, since their conflicting rows are the scarcest.
        turns = turns_in_class(store.labels[rows])
        rows = rng.permutation(rows[np.argsort(turns, kind="stable")[:MOST_ROWS]])
        notes.append(
            f"The search for shortcuts, and any head it led to, used {len(rows):,} sampled rows."
        )
    centred = store.vectors.unit(rows[:16384])
    mean = centred.mean(dim=0)
    centred -= mean
    width = min(MOST_COMPONENTS, len(rows) // ROWS_PER_COMPONENT)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1)[:, :width]
    z = map_rows(store.vectors.select(rows), lambda unit: (unit - mean) @ axes)
    labels = torch.from_numpy(np.searchsorted(classes, store.labels[rows]))
    return Sample(rows, labels, axes, z, notes)
