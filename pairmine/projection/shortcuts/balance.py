"""Giving every row its value of each shortcut, and a weight under which values tell no class."""

from dataclasses import dataclass

import numpy as np
import torch

from pairmine.projection.applying import map_rows
from pairmine.projection.shortcuts.mixture import Labels, settle
from pairmine.projection.shortcuts.sample import Sample
from pairmine.projection.shortcuts.search import Finding
from pairmine.runtime.machine import spans
from pairmine.store import Store

RAKINGS = 3


@dataclass(frozen=True)
class Values:
    """One shortcut's values in some rows. Tensors have a column for each row."""

    labels: Labels
    chances: torch.Tensor  # (values, rows), which sum to 1 in each column
    mislabelled: torch.Tensor  # the chance that the row is of another class
    counted: torch.Tensor  # how much the row counts: nothing for a copy or a wrong label
    strength: float  # from 0 to 1, how much of the imbalance to undo

    @staticmethod
    def of(
        finding: Finding, strength: float, sample: Sample, store: Store, rows: np.ndarray
    ) -> "Values":
        labels, right, wrong = _inferred(finding, sample, store, rows)
        is_original = torch.from_numpy(sample.is_original[rows])
        rare = labels.is_rare(right * is_original)
        # A wrong label does harm only where its row would be given a large weight. Hard conflicting
        # rows look mislabelled too, so none is left out until they are too many to be only that.
        doubted = float((wrong * rare).sum() / ((right * rare).sum() + 1e-6))
        kept = right + wrong * (1 - rare * float(np.clip(4 * doubted - 1, 0, 1)))
        counted = kept.sum(dim=0).clamp(min=1e-6)
        return Values(labels, kept / counted, wrong.sum(dim=0), counted * is_original, strength)

    def shares(self, weights: torch.Tensor) -> torch.Tensor:
        """(values, classes), with one more row spread over each class, so that none is zero."""
        counts = self.labels.sums(self.chances * weights)
        counts *= self.labels.sums(self.counted[None]) / counts.sum(dim=0)
        return (counts + 1 / len(counts)) / (counts.sum(dim=0) + 1)

    @property
    def conflicting(self) -> torch.Tensor:
        """Each row's chance of having a right label and a value that is rare in its class."""
        rare = self.labels.is_rare(self.chances * self.counted)
        return (self.chances * rare).sum(dim=0) * (1 - self.mislabelled)


def row_weights(shortcuts: list[Values], power: float) -> np.ndarray:
    """At a `power` of 1, every class has the same shares of each shortcut's values.

    The shortcuts are fitted in turn, as in raking a survey, so that two which overlap do not weigh
    the same rows twice. The classes weigh the same, and the weights sum to the rows that count.
    """
    labels = shortcuts[0].labels
    counted = torch.stack([values.counted for values in shortcuts]).amin(dim=0)
    factors = torch.ones(len(shortcuts), len(counted))
    for _ in range(RAKINGS):
        for factor, values in zip(factors, shortcuts, strict=True):
            factor.fill_(1)
            found, now = values.shares(counted), values.shares(counted * factors.prod(dim=0))
            wanted = found * (found.mean(dim=1, keepdim=True) / found) ** (power * values.strength)
            factor.copy_((values.chances * labels.spread(wanted / now)).sum(dim=0))
    weights = (counted * factors.prod(dim=0))[None]
    weights /= labels.spread(labels.sums(weights))
    return (weights[0] * counted.sum() / labels.classes).double().numpy()


def _inferred(
    finding: Finding, sample: Sample, store: Store, rows: np.ndarray
) -> tuple[Labels, torch.Tensor, torch.Tensor]:
    """The attribute's `chances` and `mislabelled` in `rows`, of whatever class."""
    found, own = finding.attribute, torch.from_numpy(store.labels[rows]).long()
    in_order = np.argsort(rows)  # in which the store is read fastest
    points = map_rows(store.vectors.select(rows[in_order]), finding.points)[np.argsort(in_order)]
    searched = torch.from_numpy(np.unique(store.labels[sample.rows])).long()
    centres = found.labels.means(found.points.T)
    rival = torch.empty_like(own)
    for span in spans(len(own), 1 << 16):
        distances = torch.cdist(points[span], centres)
        distances[own[span, None] == searched] = torch.inf
        rival[span] = searched[distances.argmin(dim=1)]
    labels = Labels.of(own, rival)
    fit = settle(points.T.contiguous(), labels, found.guess(points))
    # The searched rows keep the verdicts that were reached without them.
    _, here, there = np.intersect1d(rows, sample.rows, assume_unique=True, return_indices=True)
    fit.chances[:, here] = found.chances[:, there]
    fit.mislabelled[:, here] = found.mislabelled[:, there]
    return labels, fit.chances, fit.mislabelled
