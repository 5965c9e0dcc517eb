"""One piece of work that every contender gets, and the brute-force answer that scores them."""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

# Recall is scored on all pairs of this many rows, each compared with every row in float32.
SCORED_ROWS = 4000


@dataclass
class Work:
    """The closest `share` of cross-class pairs, or each row's `k` nearest other-class rows."""

    X: np.ndarray
    y: np.ndarray
    share: float | None = None
    k: int | None = None
    recall: float = 0.99

    @cached_property
    def cross_pairs(self) -> int:
        sizes = np.bincount(self.y)
        return (len(self.y) ** 2 - int(sizes @ sizes)) // 2

    def normalised(self) -> np.ndarray:
        unit = torch.from_numpy(self.X).to(torch.float32, copy=True)
        return unit.div_(unit.norm(dim=1, keepdim=True)).numpy()

    @cached_property
    def unit(self) -> np.ndarray:
        unit, self.normalising, _ = timed(self.normalised)
        return unit

    @cached_property
    def sample(self) -> np.ndarray:
        size = min(len(self.y), SCORED_ROWS // (4 if self.k else 1), 1_500_000_000 // len(self.y))
        return np.sort(np.random.default_rng(1).choice(len(self.y), size, replace=False))

    @cached_property
    def truth(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sampled rows' pairs, from the sampled row to its partner, with their cosines."""
        ends = (
            None
            if self.k
            else round(2 * self.share * self.cross_pairs * len(self.sample) / len(self.y))
        )
        parts, floor = [], -1.0
        for label in np.unique(self.y[self.sample]) if self.y.max() < 10 else [None]:
            queries = self.sample if label is None else self.sample[self.y[self.sample] == label]
            for rows in np.array_split(queries, 1 + len(queries) * len(self.y) // (1 << 27)):
                scores = self.unit[rows] @ self.unit.T
                scores[self.y[rows, None] == self.y] = -2
                if self.k:
                    floor = torch.from_numpy(scores).topk(self.k).values[:, -1:].numpy()
                elif floor == -1:
                    floor = max(
                        -1,
                        np.partition(scores.ravel(), -min(ends, scores.size))[
                            -min(ends, scores.size)
                        ],
                    )
                i, j = np.divmod(np.flatnonzero(scores >= floor), len(self.y))
                parts.append((rows[i], j, scores[i, j]))
        i, j, cosine = map(np.concatenate, zip(*parts, strict=True))
        keep = slice(None) if self.k else np.argsort(-cosine)[:ends]
        return i[keep], j[keep], cosine[keep]

    @property
    def threshold(self) -> float:
        return float(self.truth[2].min()) - 1e-6

    def recall_of(self, i: np.ndarray, j: np.ndarray, floor: float = -1) -> float:
        """The share of the true pairs above `floor` that are among (i, j), either way round."""
        true_i, true_j, _ = (column[self.truth[2] > floor] for column in self.truth)
        scored = np.zeros(len(self.y), bool)
        scored[self.sample] = True
        n = np.int64(len(self.y))
        found = np.concatenate([(a * n + b)[scored[a]] for a, b in ((i, j), (j, i))])
        return float(np.isin(true_i * n + true_j, found).mean())


@dataclass
class Result:
    contender: str
    seconds: float
    recall: float | None
    peak_mb: float | None = None
    setting: str = ""
    extrapolated: bool = False


def timed(function: Callable[[], object]) -> tuple:
    """The result, the seconds, and the peak resident megabytes above the start (Linux only)."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _megabytes("VmRSS"), time.perf_counter()
    result = function()
    return result, time.perf_counter() - start, _megabytes("VmHWM") - before


def median_run(function: Callable[[], object], seconds: float = 3) -> tuple:
    """`timed`, as the median of three runs if one takes less than `seconds`."""
    runs = [timed(function)]
    while len(runs) < 3 and runs[0][1] < seconds:
        runs.append(timed(function))
    return sorted(runs, key=lambda run: run[1])[len(runs) // 2]


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
