"""The loss on pairs, and the trainer that learns W from it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.projection.adam import Adam
from pairmine.runtime.progress import track
from pairmine.store import Vectors

# A W that differs from the identity by at most this rank is applied through its factors.
MOST_THIN_RANK = 64
# What float32 leaves of an exact change of that rank.
ROUNDING = 1e-6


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
) -> torch.Tensor:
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
        return mapped(torch.eye(vectors.width, device=device)).T.contiguous().cpu()


def project(unit: torch.Tensor, W: torch.Tensor | None) -> torch.Tensor:
    """z = Wx / |Wx|. None stands for the identity."""
    if W is None:
        return unit
    if factors := _thin_change(W):
        left, right = (factor.to(unit) for factor in factors)
        z = torch.addmm(unit, unit @ right.T, left.T)
    else:
        z = unit @ W.to(unit).T
    return torch.nn.functional.normalize(z, out=z)


@lru_cache(maxsize=2)
def _thin_change(W: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Thin factors with W = I + left @ right, if there are any.

    `auto` changes only a few directions. Through the factors a row costs its width times that
    rank, and not its width squared. They are found from W so that a saved model needs no more.
    """
    change, most = W - torch.eye(len(W)).to(W), min(MOST_THIN_RANK, len(W) // 4)
    probes = torch.randn(len(W), most, generator=torch.Generator().manual_seed(0)).to(W)
    span = torch.linalg.qr(change @ probes).Q
    axes, strengths, _ = torch.linalg.svd(span.T @ change, full_matrices=False)
    left = span @ axes[:, strengths > ROUNDING]
    right = left.T @ change
    return (left, right) if (change - left @ right).abs().max() <= ROUNDING else None
