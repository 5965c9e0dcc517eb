"""The loss on pairs, and the trainer that learns W from it."""

from dataclasses import dataclass

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.progress import track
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
) -> torch.Tensor:
    """Learn W, starting from the identity. Only the rows of each step's pairs are read.

    With an orthonormal `basis` (width x r), W changes only the span of its columns. Then it has
    r x r numbers to learn, too few to memorise the pairs.
    """
    pairs, rng = Edges.join([push, pull]), np.random.default_rng(seed)
    U = None if basis is None else basis.to(device)
    M = torch.eye(vectors.width if U is None else U.shape[1], device=device, requires_grad=True)

    def mapped(x: torch.Tensor) -> torch.Tensor:
        if U is None:
            return x @ M.T
        inside = x @ U
        return torch.addmm(x, inside @ M.T - inside, U.T)

    optimizer = torch.optim.Adam(
        [M], training.learning_rate, weight_decay=training.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, training.steps)
    with track("Training W", training.steps) as advance, torch.enable_grad():
        for _ in range(training.steps):
            batch = rng.choice(len(pairs), min(training.batch_size, len(pairs)), replace=False)
            x = vectors.unit(np.concatenate([pairs.i[batch], pairs.j[batch]])).to(device)
            left, right = mapped(x).chunk(2)
            cosines = torch.linalg.vecdot(left, right) / (
                left.norm(dim=1) * right.norm(dim=1) + 1e-12
            )
            is_push = torch.from_numpy(batch < len(push)).to(device)
            optimizer.zero_grad()
            pair_loss(cosines, is_push, training.push_to, training.pull_to).backward()
            optimizer.step()
            schedule.step()
            advance(1)
    return mapped(torch.eye(vectors.width, device=device)).T.detach().contiguous().cpu()


def project(unit: torch.Tensor, W: torch.Tensor | None) -> torch.Tensor:
    """z = Wx / |Wx|. None stands for the identity."""
    return unit if W is None else torch.nn.functional.normalize(unit @ W.to(unit).T)
