"""Cheap tests that no wanted pair can fail, so that only a few pairs need their true cosine.

A unit row x becomes a(x): its leading principal components, followed by the length of what they
leave out. That map never stretches a distance. Rounding a(x) to int8 moves it by a known e(x),
so for any pair within distance r,

    |code(x) - code(y)| <= r + e(x) + e(y).

The left side comes from one int8 matrix product of a fraction of the full width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from pairmine.mining.edges import TIE
from pairmine.mining.kernels import CODE_LIMIT
from pairmine.runtime.checkpoints import Arrays
from pairmine.runtime.files.arrays import Array
from pairmine.store import Vectors
from pairmine.store.vectors import ChunkedMatrix

# Covers float32 rounding, as a share of a row's length. The worst of it is in the leftover
# length, which is the square root of a difference of squares.
ROUNDING = 2e-3


class Screen(Protocol):
    def take(self, rows: np.ndarray) -> torch.Tensor:
        """The rows as one side of a product."""

    def bias(self, block: np.ndarray, floor: float) -> torch.Tensor:
        """What to add to products with these rows, if no wanted cosine is under `floor`."""

    def limits(self, rows: np.ndarray, floors: np.ndarray | float) -> np.ndarray:
        """The least score that a pair can have if its cosine reaches the row's floor."""


@dataclass(frozen=True)
class PlainScreen:
    """The float32 product itself, for jobs too small to repay building codes."""

    vectors: Vectors

    def take(self, rows: np.ndarray) -> torch.Tensor:
        return self.vectors.unit(rows)

    def bias(self, block: np.ndarray, floor: float) -> torch.Tensor:
        return torch.zeros(len(block))

    def limits(self, rows: np.ndarray, floors: np.ndarray | float) -> np.ndarray:
        return np.zeros(len(rows), np.float32) + np.float32(floors) - np.float32(20 * TIE)


@dataclass(frozen=True)
class Encoder:
    """The map from unit rows to codes. Spinning spreads the variance evenly before rounding."""

    mean: torch.Tensor  # (width,)
    axes: torch.Tensor  # (width, code width): leading components, spun
    leftover_axis: torch.Tensor  # (code width,): the one direction that `axes` leaves free
    leftover_mean: torch.Tensor
    scale: torch.Tensor

    @staticmethod
    def fit(sample: torch.Tensor, components: torch.Tensor, width: int) -> "Encoder":
        """`components` holds principal axes as columns, the strongest first."""
        noise = torch.randn(width, width, generator=torch.Generator().manual_seed(0))
        spin = torch.linalg.qr(noise).Q
        mean, axes = sample.mean(dim=0), components[:, : width - 1] @ spin[:-1]
        draft = Encoder(mean, axes, spin[-1].contiguous(), torch.tensor(0.0), torch.tensor(1.0))
        points, leftover, _ = draft._project(sample.clone())
        peaks = (points - leftover.mean() * spin[-1]).abs().amax(dim=1)
        scale = CODE_LIMIT / peaks.quantile(0.998).clamp(min=1e-3)
        return Encoder(mean, axes, draft.leftover_axis, leftover.mean(), scale)

    @property
    def identity(self) -> list[torch.Tensor]:
        return list(vars(self).values())

    def encode(self, vectors: Vectors) -> Arrays:
        """The rows' `codes`, and their `facts`: squared length, rounding error and leftover."""
        codes, facts = zip(*vectors.map(lambda _, unit: self._encode(unit)), strict=True)
        return {"codes": torch.cat(codes).numpy(), "facts": torch.cat(facts).numpy()}

    def _encode(self, unit: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        points, leftover, length = self._project(unit)
        points *= self.scale
        codes = points.round().clamp_(-CODE_LIMIT, CODE_LIMIT)
        error = points.sub_(codes).norm(dim=1)
        error += ROUNDING * self.scale * (length + self.leftover_mean)
        facts = [(codes * codes).sum(dim=1), error, leftover * self.scale]
        return codes.to(torch.int8), torch.stack(facts, dim=1)

    def _project(self, unit: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        centred = unit.sub_(self.mean)
        head = centred @ self.axes
        length = centred.norm(dim=1)
        leftover = (length**2 - head.norm(dim=1) ** 2).clamp_(min=0).sqrt_()
        return head.addr_(leftover - self.leftover_mean, self.leftover_axis), leftover, length


@dataclass(frozen=True)
class CodeScreen:
    """Every row's code. A `shrink` below 1 narrows the test and gives up the guarantee."""

    codes: ChunkedMatrix
    facts: ChunkedMatrix
    scale: float
    shrink: float = 1.0

    @staticmethod
    def of(parts: Sequence[dict[str, Array]], order: np.ndarray, scale: float) -> "CodeScreen":
        """`parts` hold the rows in `order`, so that rows which are used together lie together."""
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        codes, facts = (
            ChunkedMatrix([part[key] for part in parts], places) for key in ("codes", "facts")
        )
        return CodeScreen(codes, facts, scale)

    def take(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.codes.raw(rows))

    def squares(self, rows: np.ndarray) -> np.ndarray:
        return self.facts.raw(rows)[:, 0]

    def errors(self, rows: np.ndarray) -> np.ndarray:
        return self.facts.raw(rows)[:, 1]

    def leftovers(self, rows: np.ndarray) -> np.ndarray:
        return self.facts.raw(rows)[:, 2]

    def bias(self, block: np.ndarray, floor: float) -> torch.Tensor:
        return torch.from_numpy(self._allowance(block, self.radius(floor) * self.shrink))

    def limits(self, rows: np.ndarray, floors: np.ndarray | float) -> np.ndarray:
        radius = self.radius(floors) * self.shrink
        return -self._allowance(rows, radius) - radius**2 / 2

    def radius(self, floors: np.ndarray | float) -> np.ndarray:
        """The distance, in code units, between unit rows that have this cosine."""
        return (self.scale * np.sqrt(2 - 2 * np.float64(floors) + 4 * TIE)).astype(np.float32)

    def least_distance(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The bound that the codes give for each pair, in code units."""
        gaps = self.take(i).float() - self.take(j).float()
        return gaps.norm(dim=1).numpy() - self.errors(i) - self.errors(j)

    def _allowance(self, rows: np.ndarray, radius: np.ndarray) -> np.ndarray:
        # (r + a + b)^2 <= r^2 + 2a(r + a) + 2b(r + b), which splits into a term for each row.
        squares, errors, _ = self.facts.raw(rows).T
        return errors * (radius + errors) - squares / 2
