"""Inferring a hidden attribute from embeddings and class labels alone.

The model: a row is its class's vector, plus its attribute's vector, plus Gaussian noise. Each
class has a usual value of the attribute, and a few *conflicting* rows have another. Such a row
lies part of the way to another class, while a wrongly labelled row lies all the way there.
"""

import math
from dataclasses import dataclass

import torch

from pairmine.projection.rowwise import class_sums

ROUNDS = 24
FOLDS = 5
RIDGE = 0.02
# Pseudo-rows that hold the vectors where they start until conflicting rows are found.
ANCHOR_ROWS = 0.3
FIRST_CONFLICT_SHARE = 0.07
# Wrong labels enter the model only after this many rounds. Any sooner, and they claim the
# conflicting rows before the attribute's vectors have taken shape.
FIRST_ROUNDS = 6
NEVER = 1e-8


@dataclass(frozen=True)
class Attribute:
    """One inferred attribute."""

    usual: torch.Tensor  # (classes,) each class's usual value
    chances: torch.Tensor  # (rows, values) that the row has the value and its label is right
    mislabelled: torch.Tensor  # (rows, classes) that the row is a usual row of that other class
    class_vectors: torch.Tensor  # (classes, width)
    value_vectors: torch.Tensor  # (values, width)
    whitening: torch.Tensor  # (width, width) under which the noise has unit variance

    def conflicts(self, labels: torch.Tensor) -> torch.Tensor:
        """`chances`, with each row's usual value zeroed."""
        return self.chances.scatter(1, self.usual[labels, None], 0.0)

    def shares(self, labels: torch.Tensor) -> torch.Tensor:
        """(classes, values): how common each value is in each class."""
        counts = class_sums(labels, self.chances, len(self.usual)) + 1 / self.chances.shape[1]
        return counts / counts.sum(dim=1, keepdim=True)

    def removed_from(self, z: torch.Tensor) -> torch.Tensor:
        values = self.chances.index_add(1, self.usual, self.mislabelled)
        return torch.addmm(z, values, self.value_vectors, alpha=-1)


def infer_attribute(
    z: torch.Tensor, labels: torch.Tensor, usual: torch.Tensor
) -> tuple[Attribute, Attribute]:
    """Fit the model to centred rows `z` by expectation-maximisation.

    Returns the fit that takes every label as right, and the fit that allows for wrong ones.

    Each row is judged by vectors fitted to the other folds. In hundreds of dimensions a handful
    of rows would otherwise confirm themselves as a group.
    """
    classes, values = len(usual), int(usual.max()) + 1
    sizes = torch.bincount(labels, minlength=classes).float()
    weights = sizes.rsqrt()[labels]  # halfway to balanced, so that a small class still counts
    weights /= weights.mean()
    is_class, has_value = torch.eye(classes)[labels], torch.eye(values)[usual]
    to_value = (has_value / has_value.sum(dim=0)).T  # averages the classes that share a value

    means = class_sums(labels, z, classes) / sizes[:, None]
    within = (z - means[labels]) * weights.sqrt()[:, None]
    noise = within.T @ within / len(z)
    ridge = (RIDGE * noise.diag().mean() + 1e-9) * torch.eye(z.shape[1])
    scatter = ((z.T * weights) @ z).double()
    # At the start, half of what sets the classes apart is put down to the attribute.
    start = torch.cat([means - has_value @ to_value @ means / 2, to_value @ means / 2])
    fitted, trust = [start] * FOLDS, 1.0
    shares = has_value + (1 - has_value) * FIRST_CONFLICT_SHARE / (values - 1)
    wrong_share, other_classes = NEVER, ((1 - is_class) / (classes - 1)).log()
    folds = [slice(fold, None, FOLDS) for fold in range(FOLDS)]
    # Strided rows would be read at a third of the speed, in every round.
    fold_rows = [(z[fold].contiguous(), labels[fold].contiguous()) for fold in folds]

    fits: list[Attribute] = []
    for done in range(1, ROUNDS + 1):
        whitening = torch.linalg.inv(torch.linalg.cholesky(noise + ridge)).T
        precision = whitening @ whitening.T
        posterior = torch.empty(len(z), values + classes)
        normals, targets, overshoot, reach = [], [], 0.0, 1e-9
        for fold, (x, y), vectors in zip(folds, fold_rows, fitted, strict=True):
            # Few rows show how class and attribute come apart, so that part is noisy. It is
            # scaled by `trust`, the factor that best fits the rows it was not fitted to.
            split = to_value @ vectors[:classes]
            a = vectors[:classes] - (1 - trust) * split[usual]
            b = vectors[classes:] + (1 - trust) * split
            centres = a[:, None] + b  # (classes, values, width)
            products = x @ (torch.cat([a, b, split]) @ precision).T
            xa, xb, xs = products.split([classes, values, values], dim=1)
            halves = ((centres @ precision) * centres).sum(dim=2) / 2
            own = xa.gather(1, y[:, None]) + xb - halves[y] + shares[y].log()
            other = (
                xa
                + xb[:, usual]
                - halves[range(classes), usual]
                + other_classes[fold]
                + math.log(wrong_share)
            )
            # torch's softmax is several times slower along a short last axis.
            posterior[fold] = verdicts = torch.cat([own.T, other.T]).softmax(dim=0).T
            right, misled = (verdicts * weights[fold, None]).split([values, classes], 1)

            gaps = split[usual][:, None] - split
            counts = class_sums(y, right, classes)
            overshoot += float((right * (xs.gather(1, usual[y, None]) - xs)).sum())
            overshoot -= float((counts * ((gaps @ precision) * centres).sum(dim=2)).sum())
            reach += float((counts * ((gaps @ precision) * gaps).sum(dim=2)).sum())

            counts += has_value * misled.sum(dim=0)[:, None]
            normals.append(_normal_matrix(counts))
            members = [
                is_class[fold] * right.sum(dim=1, keepdim=True) + misled,
                right + misled @ has_value,
            ]
            targets.append((torch.cat(members, dim=1).T @ x).double())

        normal, target = torch.stack(normals).sum(dim=0), torch.stack(targets).sum(dim=0)
        anchor = ANCHOR_ROWS * torch.eye(len(normal)), ANCHOR_ROWS * start
        fitted = [
            torch.linalg.solve(normal - n + anchor[0], target - t + anchor[1]).float()
            for n, t in zip(normals, targets, strict=True)
        ]
        whole = torch.linalg.solve(normal + anchor[0], target + anchor[1])
        cross = whole.T @ target
        noise = ((scatter - cross - cross.T + whole.T @ normal @ whole) / len(z)).float()
        trust = min(1.0, max(0.05, trust + overshoot / reach))
        chances, mislabelled = posterior.split([values, classes], dim=1)
        a, b = whole.float().split([classes, values])
        attribute = Attribute(usual, chances, mislabelled, a, b, whitening)
        fits = [*fits[:1], attribute] if done > FIRST_ROUNDS else [attribute]
        shares = attribute.shares(labels)
        wrong, conflicting = float(mislabelled.sum()), float(attribute.conflicts(labels).sum())
        if done == FIRST_ROUNDS:
            wrong_share = (wrong + conflicting) / 2 / len(z) + NEVER
        elif done == ROUNDS - 1:
            # Hard conflicting rows look mislabelled too, and losing them costs more than keeping
            # a wrong label. So the last verdict goes against a label only where that is plain.
            wrong_share = 0.03 * max(0, wrong - conflicting / 3) / len(z) + NEVER
        elif done > FIRST_ROUNDS:
            wrong_share = wrong / len(z) + NEVER
    return fits[0], fits[1]


def _normal_matrix(counts: torch.Tensor) -> torch.Tensor:
    """Of the least squares fit of class and value vectors, given the rows in each cell."""
    top = torch.cat([counts.sum(dim=1).diag(), counts], dim=1)
    return torch.cat([top, torch.cat([counts.T, counts.sum(dim=0).diag()], dim=1)]).double()
