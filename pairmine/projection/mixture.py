"""Inferring a hidden attribute from embeddings and class labels alone.

The model: a row is its class's vector, plus its attribute's vector, plus Gaussian noise. Each
class has a usual value of the attribute, and a few *conflicting* rows have another. Such a row
lies part of the way to another class, while a wrongly labelled row lies all the way there.
"""

from dataclasses import dataclass

import torch

from pairmine.projection.groupby import class_sums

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


@dataclass(frozen=True)
class _Belief:
    """What one round of the fit hands to the next, besides the vectors."""

    usual: torch.Tensor
    precision: torch.Tensor  # of the noise
    shares: torch.Tensor  # as in `Attribute`
    wrong_share: float  # of the labels
    # Few rows show how class and attribute come apart, so that part of the vectors is noisy. It is
    # scaled by the factor that best fits the rows it was not fitted to.
    trust: float


@dataclass(frozen=True)
class _Verdict:
    """What one fold's rows are taken for, and their part in the next fit."""

    posterior: torch.Tensor  # (rows, values + classes): `chances` beside `mislabelled`
    normal: torch.Tensor  # with `target`, the least squares problem for the vectors
    target: torch.Tensor
    overshoot: float  # over `reach`, how far these rows would move `trust`
    reach: float


def infer_attribute(
    z: torch.Tensor, labels: torch.Tensor, usual: torch.Tensor
) -> tuple[Attribute, Attribute]:
    """Fit the model to centred rows `z` by expectation-maximisation.

    Returns the fit that takes every label as right, and the fit that allows for wrong ones.

    Each row is judged by vectors fitted to the other folds. In hundreds of dimensions a handful
    of rows would otherwise confirm themselves as a group.
    """
    has_value, to_value = value_maps(usual)
    classes, values = has_value.shape
    sizes = torch.bincount(labels, minlength=classes).float()
    weights = sizes.rsqrt()[labels]  # halfway to balanced, so that a small class still counts
    weights /= weights.mean()
    # Strided rows would be read at a third of the speed, in every round.
    folds = [[each[k::FOLDS].contiguous() for each in (z, labels, weights)] for k in range(FOLDS)]

    means = class_sums(labels, z, classes) / sizes[:, None]
    within = (z - means[labels]) * weights.sqrt()[:, None]
    noise = within.T @ within / len(z)
    ridge = (RIDGE * noise.diag().mean() + 1e-9) * torch.eye(z.shape[1])
    scatter = ((z.T * weights) @ z).double()
    # At the start, half of what sets the classes apart is put down to the attribute.
    start = torch.cat([means - has_value @ to_value @ means / 2, to_value @ means / 2])
    anchor, held = ANCHOR_ROWS * torch.eye(len(start)), ANCHOR_ROWS * start
    shares = has_value + (1 - has_value) * FIRST_CONFLICT_SHARE / (values - 1)
    fitted, wrong_share, trust = [start] * FOLDS, NEVER, 1.0

    for done in range(1, ROUNDS + 1):
        whitening = torch.linalg.inv(torch.linalg.cholesky(noise + ridge)).T
        belief = _Belief(usual, whitening @ whitening.T, shares, wrong_share, trust)
        verdicts = [_judge(belief, v, *fold) for v, fold in zip(fitted, folds, strict=True)]
        normal = torch.stack([verdict.normal for verdict in verdicts]).sum(dim=0)
        target = torch.stack([verdict.target for verdict in verdicts]).sum(dim=0)
        fitted = [
            torch.linalg.solve(normal - own.normal + anchor, target - own.target + held).float()
            for own in verdicts
        ]
        whole = torch.linalg.solve(normal + anchor, target + held)
        cross = whole.T @ target
        noise = ((scatter - cross - cross.T + whole.T @ normal @ whole) / len(z)).float()
        step = sum(v.overshoot for v in verdicts) / (sum(v.reach for v in verdicts) + 1e-9)
        trust = min(1.0, max(0.05, trust + step))

        posterior = torch.empty(len(z), values + classes)
        for k, verdict in enumerate(verdicts):
            posterior[k::FOLDS] = verdict.posterior
        chances, mislabelled = posterior.split([values, classes], dim=1)
        a, b = whole.float().split([classes, values])
        attribute = Attribute(usual, chances, mislabelled, a, b, whitening)
        shares, wrong_share = attribute.shares(labels), _wrong_share(attribute, labels, done)
        if done == FIRST_ROUNDS:
            trusting = attribute
    return trusting, attribute


def value_maps(usual: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each class's usual value as a one-hot row, and the map that averages a value's classes."""
    has_value = torch.eye(int(usual.max()) + 1)[usual]
    return has_value, (has_value / has_value.sum(dim=0)).T


def _judge(
    belief: _Belief, vectors: torch.Tensor, x: torch.Tensor, y: torch.Tensor, weights: torch.Tensor
) -> _Verdict:
    """The expectation step for rows `x`. `vectors` are the classes' and then the values'."""
    usual, precision = belief.usual, belief.precision
    has_value, to_value = value_maps(usual)
    classes, values = has_value.shape
    split = to_value @ vectors[:classes]
    a = vectors[:classes] - (1 - belief.trust) * split[usual]
    b = vectors[classes:] + (1 - belief.trust) * split
    centres = a[:, None] + b  # (classes, values, width)
    products = x @ (torch.cat([a, b, split]) @ precision).T
    xa, xb, xs = products.split([classes, values, values], dim=1)
    halves = ((centres @ precision) * centres).sum(dim=2) / 2
    own = xa.gather(1, y[:, None]) + xb + (belief.shares.log() - halves)[y]
    mistakes = ((1 - torch.eye(classes)) * belief.wrong_share / (classes - 1)).log()
    other = xa + xb[:, usual] + (mistakes - halves[range(classes), usual])[y]
    # torch's softmax is several times slower along a short last axis.
    posterior = torch.cat([own.T, other.T]).softmax(dim=0).T
    right, misled = (posterior * weights[:, None]).split([values, classes], dim=1)

    gaps, counts = split[usual][:, None] - split, class_sums(y, right, classes)
    overshoot = float((right * (xs.gather(1, usual[y, None]) - xs)).sum())
    overshoot -= float((counts * ((gaps @ precision) * centres).sum(dim=2)).sum())
    reach = float((counts * ((gaps @ precision) * gaps).sum(dim=2)).sum())

    normal = _normal_matrix(counts + has_value * misled.sum(dim=0)[:, None])
    in_class = misled.scatter_add(1, y[:, None], right.sum(dim=1, keepdim=True))
    members = torch.cat([in_class, right + misled @ has_value], dim=1)
    return _Verdict(posterior, normal, (members.T @ x).double(), overshoot, reach)


def _wrong_share(attribute: Attribute, labels: torch.Tensor, done: int) -> float:
    """The share of labels that the next round should expect to be wrong."""
    if done < FIRST_ROUNDS:
        return NEVER
    wrong = float(attribute.mislabelled.sum())
    if done == FIRST_ROUNDS:
        wrong = (wrong + float(attribute.conflicts(labels).sum())) / 2
    elif done == ROUNDS - 1:
        # Hard conflicting rows look mislabelled too, and losing them costs more than keeping a
        # wrong label. So the last verdict goes against a label only where that is plain.
        wrong = 0.03 * max(0, wrong - float(attribute.conflicts(labels).sum()) / 3)
    return wrong / len(labels) + NEVER


def _normal_matrix(counts: torch.Tensor) -> torch.Tensor:
    """Of the least squares fit of class and value vectors, given the rows in each cell."""
    top = torch.cat([counts.sum(dim=1).diag(), counts], dim=1)
    return torch.cat([top, torch.cat([counts.T, counts.sum(dim=0).diag()], dim=1)]).double()
