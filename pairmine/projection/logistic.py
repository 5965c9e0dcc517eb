"""Multinomial logistic regression on rows in memory, with scikit-learn's objective."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from pairmine.projection.fitted import LOGITS_AT_ONCE, Head
from pairmine.projection.groupby import class_sums

MAX_ITERATIONS = 300
# The fit ends when a step gains less than this. A step costs in proportion to the classes, and
# with many, the last four fifths of the steps would change little but the time.
MANY_CLASSES = 32
LEAST_GAIN, LEAST_GAIN_WITH_MANY = 1e-7, 1e-4
# With many classes, steps x rows x width x classes stays below this. It is a count and not a time,
# so that every machine fits the same head.
MOST_WORK = 1 << 38
SOLVER_ROWS = 4096  # L-BFGS's own share of a step costs about as much as this many rows
FEWEST_STEPS = 8  # fewer gain less than the discriminant does by taking its means from every row
RIDGES = (0.003, 0.03, 0.3, 3.0, 30.0)  # as multiples of a feature's mean variance


def affordable_steps(rows: int, width: int, classes: int) -> int:
    """How many steps a fit may take: none, if too few to be worth taking."""
    steps = MOST_WORK // ((rows + SOLVER_ROWS) * width * classes)
    if classes <= MANY_CLASSES or steps >= MAX_ITERATIONS:
        return MAX_ITERATIONS
    return steps if steps >= FEWEST_STEPS else 0


def solve_head(
    z: torch.Tensor, labels: np.ndarray, weights: np.ndarray, C: float, classes: int
) -> Head:
    """Minimise C * weighted cross-entropy + |weight|^2 / 2, as scikit-learn's does."""
    from scipy.optimize import minimize  # slow to load, and not needed to apply a head

    # scikit-learn fits two classes with one vector, which is two vectors of half its length.
    penalty = (2 if classes == 2 else 1) / (C * weights.sum())
    share = torch.from_numpy(weights / weights.sum()).to(z)
    targets, is_many = torch.from_numpy(labels).to(z.device, torch.long), classes > MANY_CLASSES
    most_steps = affordable_steps(len(z), z.shape[1], classes) or FEWEST_STEPS
    # The loss bends only where a class is in doubt. That is all over the data for one of a few
    # classes, and around its own rows for one of many. Each bias is measured from there.
    centres = _class_means(z, targets, share, classes) if is_many else share @ z
    centres = centres.expand(classes, -1)
    sample = slice(None, None, 1 + len(z) // 8192)
    root = _curvature_root(z[sample] - centres[targets[sample]], penalty, classes)
    # Coordinates in which the loss is roughly round, so that L-BFGS needs few steps.
    steps = torch.linalg.solve_triangular(root.T, torch.eye(len(root)).to(z), upper=True)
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
            errors = logs.clamp_(min=-40).exp_()  # subnormal numbers would slow the product
            errors[own] -= 1
            slope.addmm_(errors.mul_(w), x)
            bias_slope += errors.sum(dim=1)
        slope = (slope - bias_slope[:, None] * centres) @ steps
        return loss, torch.column_stack([slope, bias_slope]).cpu().double().numpy().ravel()

    start = z.new_zeros(classes, z.shape[1] + 1)
    if is_many:
        totals = np.bincount(labels, weights, classes)
        first = discriminant(z[sample], labels[sample], weights[sample], C, centres, totals)
        start[:, :-1] = first.weight @ root
        start[:, -1] = first.bias + torch.linalg.vecdot(first.weight, centres)
    least_gain = LEAST_GAIN_WITH_MANY if is_many else LEAST_GAIN
    options = {"maxiter": most_steps, "ftol": least_gain, "gtol": 1e-6}
    # SciPy's idle BLAS threads would otherwise spin against torch's.
    with threadpool_limits({"libscipy_openblas": 1}):
        flat = start.cpu().double().numpy().ravel()
        result = minimize(objective, flat, jac=True, method="L-BFGS-B", options=options)
    best = unpack(result.x)
    notes = (f"A head's fit was stopped after {most_steps} steps.",) * (result.nit >= most_steps)
    return Head(best.weight.cpu(), best.bias.cpu(), notes)


def discriminant(
    z: torch.Tensor,
    labels: np.ndarray,
    weights: np.ndarray,
    C: float,
    means: torch.Tensor,
    totals: np.ndarray,
) -> Head:
    """The linear discriminant whose ridge and scale do best on the objective of `solve_head`.

    `means` and `totals` are each class's weighted mean and weight. `z` may be a sample of the rows.
    """
    from scipy.optimize import minimize_scalar

    share, priors = (torch.from_numpy(each / each.sum()).to(z) for each in (weights, totals))
    targets, origin = torch.from_numpy(labels).to(z.device, torch.long), priors @ means
    residuals = (z - means[targets]).mul_(share.sqrt()[:, None])
    variances, axes = torch.linalg.eigh(residuals.T @ residuals)
    means, log_priors = (means - origin) @ axes, priors.clamp(min=1e-30).log()
    variance = float(variances.mean() + (priors @ means.square()).mean()) or 1.0
    judged = slice(None, None, -(-len(z) // max(512, 2 * LOGITS_AT_ONCE // len(means))))
    x, y, w = (z[judged] - origin) @ axes, targets[judged], share[judged] / share[judged].sum()

    def fit(ridge: float) -> tuple[float, Head]:
        weight = means / (variances.clamp(min=0) + ridge * variance)
        head = Head(weight, -torch.linalg.vecdot(weight, means) / 2)
        logits, penalty = head.logits(x), float(weight.square().sum()) / (2 * C * totals.sum())

        def loss(log_scale: float) -> float:
            scale = np.exp(log_scale)
            logs = log_priors.add(logits, alpha=scale).log_softmax(dim=1)
            return penalty * scale**2 - float(logs.gather(1, y[:, None])[:, 0] @ w)

        best = minimize_scalar(loss, bounds=(-12, 8), options={"xatol": 0.03})
        scale = float(np.exp(best.x))
        return best.fun, Head(scale * weight, scale * head.bias + log_priors)

    head = min(map(fit, RIDGES), key=lambda scored: scored[0])[1]
    weight = head.weight @ axes.T
    note = f"With {len(means):,} classes, a head is the linear discriminant, in closed form."
    return Head(weight, head.bias - weight @ origin, (note,))


def _class_means(
    z: torch.Tensor, labels: torch.Tensor, share: torch.Tensor, classes: int
) -> torch.Tensor:
    parts = zip(z.split(8192), labels.split(8192), share[:, None].split(8192), strict=True)
    sums = sum(class_sums(y, x * w, classes) for x, y, w in parts)
    return sums / class_sums(labels, share[:, None], classes).clamp(min=1e-30)


def _curvature_root(centred: torch.Tensor, penalty: float, classes: int) -> torch.Tensor:
    """A triangular root of the loss's curvature in one class's weights, up to a factor."""
    doubt = 0.1 / classes  # about p(1 - p) near a good fit
    spread = centred.T @ centred / len(centred)
    # The second term outweighs rounding, which could leave a variance below zero.
    spread.diagonal().add_(penalty / doubt + 1e-5 * spread.trace())
    return torch.linalg.cholesky(spread)
