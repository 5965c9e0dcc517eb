"""AFR (arXiv 2306.11074): retrain the head on fresh rows, weighted by how much they surprise it."""

import torch

from pairmine.eval.baselines.base import Fitted, Method, Task, balanced_head, standardiser
from pairmine.projection.fitted import Head

RATE = 0.01
FIRST_C = 0.01  # on standardised features, which the published rate presumes


def fit(task: Task, gamma: float, penalty: float, steps: int) -> Fitted:
    first, second = task.train.hold_out(0.2, task.seed, task.train.y)
    features = standardiser(first.x)
    head = balanced_head(first, features(first.x), FIRST_C)
    start = torch.column_stack([head.weight, head.bias])
    x = torch.column_stack([features(second.x), torch.ones(len(second))])
    y = torch.from_numpy(second.y).long()
    weights, targets = row_weights(x @ start.T, y, gamma), torch.eye(len(start))[y]
    theta = start.clone()
    for _ in range(steps):
        errors = (x @ theta.T).softmax(dim=1) - targets
        slope = (errors.T * weights) @ x + 2 * penalty * (theta - start)
        theta -= RATE * slope / slope.norm().clamp(min=1)
    return Fitted(features, head=Head(theta[:, :-1], theta[:, -1]))


def row_weights(logits: torch.Tensor, y: torch.Tensor, gamma: float) -> torch.Tensor:
    confidence = logits.softmax(dim=1)[torch.arange(len(y)), y]
    weights = (-gamma * confidence).exp() / y.bincount()[y]
    return weights / weights.sum()


METHOD = Method(
    "afr",
    fit,
    ("head",),
    ("labels",),
    {"gamma": (2, 4, 10), "penalty": (0, 0.2), "steps": (10, 50, 500)},
)
