"""Cheap tests that no wanted pair can fail, so that only a few pairs need their true cosine.

A unit row x becomes a(x): its leading principal components, followed by the length of what they
leave out. That map never stretches a distance. Rounding a(x) to int8 moves it by a known e(x),
so for any pair within distance r,

    |code(x) - code(y)| <= r + e(x) + e(y).

The left side comes from one int8 matrix product of a fraction of the full width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairmine.mining.edges import TIE
from pairmine.mining.sampling import random_for
from pairmine.mining.search.backend import CODE_LIMIT, Backend
from pairmine.runtime.checkpoints import Arrays
from pairmine.runtime.files.arrays import Array
from pairmine.runtime.machine import spans
from pairmine.store import Vectors
from pairmine.store.vectors import ChunkedMatrix

# Covers float32 rounding, as a share of a row's length. The worst of it is in the residual
# length, which is the square root of a difference of squares.
ROUNDING = 2e-3
CODE_WIDTHS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
# An index keeps enough components to hold this share of the squared distance of close pairs.
INDEX_SHARE = 0.7
FEWEST_IN_A_PART = 1 << 17
SQUARE, ERROR, RESIDUAL = range(3)  # the columns of a code's facts

Part = dict[str, Array]  # the codes and facts of a run of rows


@dataclass(frozen=True)
class CodeScreen:
    """Every row's code. A `shrink` below 1 narrows the test and gives up the guarantee."""

    codes: ChunkedMatrix
    facts: ChunkedMatrix
    scale: float
    shrink: float = 1.0

    @staticmethod
    def of(parts: Sequence[Part], order: np.ndarray, scale: float) -> "CodeScreen":
        """`parts` hold the rows in `order`, so that rows which are used together lie together."""
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        codes, facts = (
            ChunkedMatrix([part[key] for part in parts], places) for key in ("codes", "facts")
        )
        return CodeScreen(codes, facts, scale)

    def take(self, backend: Backend, rows: Tensor) -> Tensor:
        """The rows as one side of a product."""
        return backend.gather(self.codes, rows)

    def bias(self, backend: Backend, block: Tensor, floor: float) -> Tensor:
        """What to add to products with these rows, if no wanted cosine is under `floor`."""
        return self._allowance(backend, block, self.radius(floor) * self.shrink)

    def limits(self, backend: Backend, rows: Tensor, floors: Tensor) -> Tensor:
        """The least score that a pair can have if its cosine reaches the row's floor."""
        radius = self.radius(floors) * self.shrink
        return -self._allowance(backend, rows, radius) - radius**2 / 2

    def radius(self, floors: Any) -> Any:
        """The distance, in code units, between unit rows that have this cosine."""
        return self.scale * (2 - 2 * floors + 4 * TIE) ** 0.5

    def points(self, rows: np.ndarray) -> Tensor:
        """The codes in float32, on the host."""
        return torch.from_numpy(self.codes.raw(rows)).float()

    def least_distance(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The bound that the codes give for each pair, in code units."""
        gaps = (self.points(i) - self.points(j)).norm(dim=1).numpy()
        return gaps - self.facts.raw(i)[:, ERROR] - self.facts.raw(j)[:, ERROR]

    def _allowance(self, backend: Backend, rows: Tensor, radius: Tensor | float) -> Tensor:
        # (r + a + b)^2 <= r^2 + 2a(r + a) + 2b(r + b), which splits into a term for each row.
        squares, errors, _ = backend.gather(self.facts, rows).unbind(dim=1)
        return (errors + radius).mul_(errors).sub_(squares, alpha=0.5)


@dataclass(frozen=True)
class PlainScreen:
    """The float32 product itself, for jobs too small to repay building codes."""

    vectors: Vectors

    def take(self, backend: Backend, rows: Tensor) -> Tensor:
        return backend.unit(self.vectors, rows)

    def bias(self, backend: Backend, block: Tensor, floor: float) -> Tensor:
        return torch.zeros_like(block, dtype=torch.float32)

    def limits(self, backend: Backend, rows: Tensor, floors: Tensor) -> Tensor:
        return floors - 20 * TIE


@dataclass(frozen=True)
class Codec:
    """The map from unit rows to codes. Spinning spreads the variance evenly before rounding."""

    mean: Tensor  # (width,)
    axes: Tensor  # (width, code width): leading components, spun
    residual_axis: Tensor  # (code width,): the one direction that `axes` leaves free
    residual_mean: Tensor
    scale: Tensor

    @property
    def identity(self) -> list[Tensor]:
        return list(vars(self).values())

    def encode(self, backend: Backend, vectors: Vectors, rows: np.ndarray) -> Arrays:
        """The rows' `codes`, and their `facts`: squared length, rounding error and residual."""

        def batch(span: slice) -> list[Tensor]:
            with backend.working():
                unit = backend.unit(vectors, backend.put(rows[span]))
                there = Codec(*(each.to(unit.device) for each in self.identity))
                return [each.cpu() for each in there._encode(unit)]

        batches = spans(len(rows), max(1, backend.product_scores // vectors.width))
        codes, facts = zip(*map(batch, batches), strict=True)
        return {"codes": torch.cat(codes).numpy(), "facts": torch.cat(facts).numpy()}

    def _encode(self, unit: Tensor) -> tuple[Tensor, Tensor]:
        points, residual, length = self.project(unit)
        points *= self.scale
        codes = points.round().clamp_(-CODE_LIMIT, CODE_LIMIT)
        error = points.sub_(codes).norm(dim=1)
        error += ROUNDING * self.scale * (length + self.residual_mean)
        facts = [(codes * codes).sum(dim=1), error, residual * self.scale]
        return codes.to(torch.int8), torch.stack(facts, dim=1)

    def project(self, unit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centred = unit.sub_(self.mean)
        head = centred @ self.axes
        length = centred.norm(dim=1)
        residual = (length**2 - head.norm(dim=1) ** 2).clamp_(min=0).sqrt_()
        return head.addr_(residual - self.residual_mean, self.residual_axis), residual, length


class Pca:
    """Principal axes from one sample, and how well they tell pairs apart on another."""

    def __init__(self, vectors: Vectors, labels: np.ndarray) -> None:
        self.vectors, self.labels = vectors, labels
        size = min(len(vectors), 1024 + max(3072, 4 * vectors.width))
        rows = random_for("survey").choice(len(vectors), size, replace=False)
        self._trial_rows, self._fit_rows = rows[:1024], rows[1024 if size > 2048 else 0 :]
        full = vectors.width + 1
        self.widths = [width for width in CODE_WIDTHS if width < 0.9 * full] + [full]

    def codec(self, width: int) -> Codec:
        noise = torch.randn(width, width, generator=torch.Generator().manual_seed(0))
        spin, sample = torch.linalg.qr(noise).Q, self._sample[:1024]
        axes, one = self._components[:, : width - 1] @ spin[:-1], torch.tensor(1.0)
        draft = Codec(sample.mean(dim=0), axes, spin[-1].contiguous(), 0 * one, one)
        points, residual, _ = draft.project(sample.clone())
        peaks = (points - residual.mean() * spin[-1]).abs().amax(dim=1)
        scale = CODE_LIMIT / peaks.quantile(0.998).clamp(min=1e-3)
        return replace(draft, residual_mean=residual.mean(), scale=scale)

    @cached_property
    def index_width(self) -> int:
        """A code width that does not depend on the selection, so that one index serves all."""
        left, right = self._halves
        closest, partners = (left @ right.T).max(dim=1)
        rows = closest.argsort(descending=True)[: max(1, len(left) // 2)]
        gaps = ((left[rows] - right[partners[rows]]) @ self._components).square().sum(dim=0)
        held = gaps.cumsum(0)
        return next(w for w in self.widths if held[w - 2] >= INDEX_SHARE * held[-1])

    def survivors(self, share: float, per_row: bool) -> dict[int, float]:
        """For each code width, the share of cross-class pairs that pass when `share` are wanted."""
        left, right = self._halves
        labels = torch.from_numpy(self.labels[self._trial_rows])
        cross = labels[: len(left), None] != labels[len(labels) - len(right) :]
        cosines = (left @ right.T).masked_fill_(~cross, -1)
        total = max(1, int(cross.sum()))
        # A sample this small resolves only so rare an event; rarer ones are scaled down from it.
        if per_row:
            rank = min(len(right), max(1, round(share * total / len(left))))
            floors, seen = cosines.topk(rank).values[:, -1:], rank * len(left)
        else:
            seen = min(cosines.numel(), max(16, round(share * total)))
            floors = torch.tensor(np.partition(cosines.numpy().ravel(), -seen)[-seen])
        mean = self._sample.mean(dim=0)
        left, right = (left - mean) @ self._components, (right - mean) @ self._components
        lengths = left.norm(dim=1, keepdim=True), right.norm(dim=1, keepdim=True)
        # Rounding to codes widens the radius by about 1.6% of each row's length.
        reach = ((2 - 2 * floors).clamp(min=0).sqrt() + 0.016 * (lengths[0] + lengths[1].T)) ** 2
        needed = ((lengths[0] ** 2 + lengths[1].T ** 2 - reach) / 2).masked_fill_(~cross, 9)
        shares, heads, done = {}, torch.zeros_like(cosines), 0
        for width in self.widths:
            heads.addmm_(left[:, done : width - 1], right[:, done : width - 1].T)
            done = width - 1
            bound = heads.addr(left[:, done:].norm(dim=1), right[:, done:].norm(dim=1))
            passed = np.count_nonzero(bound.numpy() >= needed.numpy()) / total
            shares[width] = max(share, passed * min(1.0, share * total / seen) ** 0.75)
        return shares

    @cached_property
    def _halves(self) -> tuple[Tensor, Tensor]:
        unit = self.vectors.unit(self._trial_rows)
        return unit[: len(unit) // 2], unit[len(unit) // 2 :]

    @cached_property
    def _sample(self) -> Tensor:
        return self.vectors.unit(self._fit_rows)

    @cached_property
    def _components(self) -> Tensor:
        centred = self._sample - self._sample.mean(dim=0)
        scatter = centred.T @ centred
        # A ridge moves no axis. Without it, eigh fails on rows that are copies of a very few.
        scatter.diagonal().add_(1e-6 * scatter.trace())
        return torch.linalg.eigh(scatter).eigenvectors.flip(1)
