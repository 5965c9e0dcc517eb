"""The classifier: multinomial logistic regression in which every class weighs the same."""

from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from pairmine.progress import track
from pairmine.projection.rowwise import class_sums, map_rows
from pairmine.projection.trainer import project
from pairmine.store import Vectors

PLAIN_C = 100.0
# The head holds at most this many float32 values of its training rows (512 MB).
HEAD_VALUES = 1 << 27
LOGITS_AT_ONCE = 1 << 20
MAX_ITERATIONS = 300
# The fit ends when a step gains less than this. A step costs in proportion to the classes, and
# with many, the last four fifths of the steps would change little but the time.
MANY_CLASSES = 32
LEAST_GAIN, LEAST_GAIN_WITH_MANY = 1e-7, 1e-4


@dataclass(frozen=True)
class Head:
    weight: torch.Tensor  # (classes, width)
    bias: torch.Tensor

    def logits(self, z: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.bias.to(z), z, self.weight.to(z).T)


def balanced(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Row weights with a mean of 1 and the same total in every class."""
    weights = np.ones(len(labels)) if weights is None else weights
    totals = np.bincount(labels, weights)
    return weights / totals[labels] * len(labels) / np.count_nonzero(totals)


def fit_head(
    vectors: Vectors,
    labels: np.ndarray,
    weights: np.ndarray,
    W: torch.Tensor | None,
    C: float,
    device: torch.device | str = "cpu",
) -> Head:
    """Fit on the projected rows, or on a weighted sample of them if they are too many to hold."""
    rows, weights = _sample(weights, head_rows(vectors.width))
    with track("Fitting the head"):
        z = map_rows(vectors.select(rows), lambda unit: project(unit, W))
        return solve_head(z.to(device), labels[rows], weights, C, classes=int(labels.max()) + 1)


def head_rows(width: int) -> int:
    return HEAD_VALUES // width


def solve_head(
    z: torch.Tensor, labels: np.ndarray, weights: np.ndarray, C: float, classes: int
) -> Head:
    """Minimise C * weighted cross-entropy + |weight|^2 / 2, as scikit-learn's does."""
    from scipy.optimize import minimize  # slow to load, and not needed to apply a head

    # scikit-learn fits two classes with one vector, which is two vectors of half its length.
    penalty = (2 if classes == 2 else 1) / (C * weights.sum())
    share = torch.from_numpy(weights / weights.sum()).to(z)
    targets, is_many = torch.from_numpy(labels).to(z.device, torch.long), classes > MANY_CLASSES
    # The loss bends only where a class is in doubt. That is all over the data for one of a few
    # classes, and around its own rows for one of many. Each bias is measured from there.
    centres = _class_means(z, targets, classes) if is_many else (share @ z).expand(classes, -1)
    sample = slice(None, None, 1 + len(z) // 8192)
    steps = _preconditioner(z[sample] - centres[targets[sample]], penalty, classes)
    # A CPU reads each batch twice, and should find it in the cache the second time.
    cached = (1 << 20) // z.shape[1] if z.is_cpu else len(z)
    batch = max(256, min(LOGITS_AT_ONCE // classes, cached))

    def unpack(flat: np.ndarray) -> Head:
        values = torch.from_numpy(flat).to(z).view(classes, -1)
        weight = values[:, :-1] @ steps.T
        return Head(weight, values[:, -1] - torch.linalg.vecdot(weight, centres))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        head = unpack(flat)
        loss = penalty * float(head.weight.double().square().sum()) / 2
        slope, bias_slope = penalty * head.weight, z.new_zeros(classes)
        for x, y, w in zip(z.split(batch), targets.split(batch), share.split(batch), strict=True):
            logits = head.logits(x)
            # torch's softmax is several times slower along a short last axis.
            logs = logits.log_softmax(dim=1).T if is_many else logits.T.log_softmax(dim=0)
            own = y, torch.arange(len(y), device=z.device)
            loss -= float(logs[own].double() @ w.double())
            errors = logs.exp_()
            errors[own] -= 1
            slope.addmm_(errors.mul_(w), x)
            bias_slope += errors.sum(dim=1)
        slope = (slope - bias_slope[:, None] * centres) @ steps
        return loss, torch.column_stack([slope, bias_slope]).cpu().double().numpy().ravel()

    start = np.zeros(classes * (z.shape[1] + 1))
    least_gain = LEAST_GAIN_WITH_MANY if is_many else LEAST_GAIN
    options = {"maxiter": MAX_ITERATIONS, "ftol": least_gain, "gtol": 1e-6}
    # SciPy's idle BLAS threads would otherwise spin against torch's.
    with threadpool_limits({"libscipy_openblas": 1}):
        best = unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
    return Head(best.weight.cpu(), best.bias.cpu())


def _class_means(z: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.Tensor:
    return class_sums(labels, z, classes) / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def _preconditioner(centred: torch.Tensor, penalty: float, classes: int) -> torch.Tensor:
    """Coordinates in which the loss is roughly round, so that L-BFGS needs few steps."""
    curvature = 0.1 / classes  # about p(1 - p) near a good fit
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return axes * (variances.clamp(min=0) + penalty / curvature).rsqrt()


def _sample(weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling: heavy rows are sure to stay, and every weighted sum stays unbiased."""
    rows = np.flatnonzero(weights)
    if len(rows) <= most:
        return rows, weights[rows]
    priorities = weights / (1 - np.random.default_rng(0).random(len(weights)))
    cutoff = np.partition(priorities, -most - 1)[-most - 1]
    rows = np.flatnonzero(priorities > cutoff)
    return rows, np.maximum(weights[rows], cutoff)
