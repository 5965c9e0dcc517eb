"""Telling a shortcut from the other structure that classes have.

The mixture always finds something: a sub-type of one class, or the wrong labels. Acting on those
does harm, so an attribute counts as a shortcut only if it passes every test in `Evidence`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from pairmine.projection.mixture import Attribute, infer_attribute, value_maps

SEARCHES = 4
# Values this much closer together than the farthest two are one value that classes share.
SAME_VALUE = 0.35


@dataclass(frozen=True)
class Evidence:
    """Distances are in standard deviations of the noise."""

    conflicting: float  # the share of a class's rows that conflict, on average
    separation: float  # between the attribute's values
    class_signal: float  # between classes, at the same value
    two_sided: float  # 1 if as many rows take each value as leave it, 0 if they go one way only
    # A z-score: do the rows that leave a value and those that take it show one class signal?
    agreement: float
    overlap: float  # the cosine between the class direction and the attribute's

    @property
    def is_shortcut(self) -> bool:
        # Wrong labels keep nothing of the class they are given, so they show no agreement.
        if self.separation > max(12, 2.5 * self.class_signal):
            # What the encoder sees far more clearly than the class is no mere sub-type.
            return self.agreement > 2.5 and self.conflicting < 0.25 and self.overlap > -0.5
        return (
            self.agreement > 4
            and self.separation > 3.6  # any less, and it may be just the tail of one cloud
            and self.conflicting < 0.12
            and self.two_sided > 0.6  # a sub-type belongs to one class
            # Along the class direction it is the class's own hard cases, and against it no part
            # of what sets the classes apart.
            and abs(self.overlap) < 0.2
        )


def find_shortcuts(z: torch.Tensor, labels: torch.Tensor) -> list[tuple[Attribute, Evidence]]:
    """The attributes found, the most visible first, whether or not they are shortcuts."""
    found = []
    for _ in range(SEARCHES):
        trusting, attribute = infer_attribute(z, labels, torch.arange(int(labels.max()) + 1))
        usual = _shared_values(attribute)
        if usual.max() < attribute.usual.max():
            trusting, attribute = infer_attribute(z, labels, usual)
        # Where the class is faint, true conflicts pass for wrong labels. Agreement shows which.
        mostly_wrong = attribute.mislabelled.sum() > 2 * attribute.conflicts(labels).sum()
        if mostly_wrong and weigh(trusting, z, labels).is_shortcut:
            attribute = trusting
        found.append((attribute, weigh(attribute, z, labels)))
        z = attribute.removed_from(z)
    return found


def weigh(attribute: Attribute, z: torch.Tensor, labels: torch.Tensor) -> Evidence:
    conflicts, usual = attribute.conflicts(labels), attribute.usual
    has_value, to_value = value_maps(usual)
    a, b = (v @ attribute.whitening for v in (attribute.class_vectors, attribute.value_vectors))
    split = to_value @ a
    counts = has_value[labels].T @ conflicts + 1e-9  # rows that leave one value for another
    shares = counts / has_value[labels].sum(dim=0)[:, None]
    leaving, taking = shares.sum(dim=1), shares.sum(dim=0)
    class_gaps, value_gaps = split[:, None] - split, b[:, None] - b

    def typical(by_pair: torch.Tensor) -> float:
        return float((by_pair * counts).sum() / counts.sum())

    # What is left of a conflicting row once it is taken for a usual row of the value it has.
    rows, values = (conflicts > 0.5).nonzero().T
    own = usual[labels[rows]]
    left = z[rows] @ attribute.whitening - split[values] - b[values]
    # Where classes share a value, the usual rows already show what sets them apart.
    offsets = (a - split[usual])[labels[rows]]
    among_sharers = float((left * offsets).sum() / (offsets.norm() + 1e-3))
    left -= offsets
    # Rows were picked by where they lie between the two class means, so that direction is no proof.
    picked_by = torch.nn.functional.normalize((split + b)[own] - (split + b)[values])
    left -= (left * picked_by).sum(dim=1, keepdim=True) * picked_by
    scores = []
    for value in range(len(b)):
        out, into = left[own == value].sum(dim=0), left[values == value]
        scores.append(float(-into.sum(dim=0) @ out / (out.norm() * len(into) ** 0.5 + 1e-9)))
    return Evidence(
        conflicting=float(leaving.mean()),
        separation=typical(value_gaps.norm(dim=2)),
        class_signal=typical(to_value @ torch.cdist(a, a) @ to_value.T),
        two_sided=float(torch.minimum(leaving, taking).sum() / leaving.sum()),
        agreement=max(among_sharers, float(np.quantile(scores, 0.5, method="lower"))),
        overlap=typical(torch.cosine_similarity(class_gaps, value_gaps, dim=2)),
    )


def _shared_values(attribute: Attribute) -> torch.Tensor:
    """Each class's usual value, once values that are nearly the same are merged."""
    tree = linkage((attribute.value_vectors @ attribute.whitening).numpy(), "average")
    merged = fcluster(tree, SAME_VALUE * tree[-1, 2], "distance") - 1
    return torch.from_numpy(merged).long() if merged.any() else attribute.usual
