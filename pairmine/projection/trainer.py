"""The loss on pairs, and the trainer that learns W from it."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.projection.adam import Adam
from pairmine.projection.fitted import Projection
from pairmine.runtime.progress import track
from pairmine.store import Vectors


@dataclass(frozen=True)
class Training:
    """Push pairs are driven down to the cosine `push_to`, and pull pairs up to `pull_to`."""

    push_to: float
    pull_to: float
    steps: int = 1000
    batch_size: int = 512
    learning_rate: float = 1e-4
    weight_decay: float = 1e-4


def pair_loss(
    cosines: torch.Tensor, is_push: torch.Tensor, push_to: float, pull_to: float
) -> torch.Tensor:
    """The mean hinge of the push pairs plus that of the pull pairs; an absent kind adds nothing."""
    hinges = torch.where(is_push, cosines - push_to, pull_to - cosines).clamp(min=0)
    counts = torch.where(is_push, is_push.sum(), (~is_push).sum())
    return (hinges / counts).sum()


def train_map(
    vectors: Vectors,
    push: Edges,
    pull: Edges,
    training: Training,
    seed: int,
    device: torch.device,
    basis: torch.Tensor | None = None,
) -> Projection:
    """Learn W, starting from the identity. Only the rows of each step's pairs are read.

    With an orthonormal `basis` (width x r), W changes only the span of its columns. Then it has
    r x r numbers to learn, too few to memorise the pairs.
    """
    pairs, rng = Edges.join([push, pull]), np.random.default_rng(seed)
    U = None if basis is None else basis.to(device)
    M = torch.eye(vectors.width if U is None else U.shape[1], device=device)

    def mapped(x: torch.Tensor) -> torch.Tensor:
        if U is None:
            return x @ M.T
        inside = x @ U
        return torch.addmm(x, inside @ M.T - inside, U.T)

    optimizer = Adam([M], training.weight_decay)
    with track("Training W", training.steps) as advance, torch.enable_grad():
        for step in range(training.steps):
            batch = rng.choice(len(pairs), min(training.batch_size, len(pairs)), replace=False)
            x = vectors.unit(np.concatenate([pairs.i[batch], pairs.j[batch]])).to(device)
            left, right = mapped(x).chunk(2)
            cosines = torch.linalg.vecdot(left, right) / (
                left.norm(dim=1) * right.norm(dim=1) + 1e-12
            )
            is_push = torch.from_numpy(batch < len(push)).to(device)
            rate = training.learning_rate * (1 + math.cos(math.pi * step / training.steps)) / 2
            optimizer.descend(pair_loss(cosines, is_push, training.push_to, training.pull_to), rate)
            advance(1)
    with torch.no_grad():
        return Projection(mapped(torch.eye(vectors.width, device=device)).T.contiguous().cpu())
