"""The same products and selection on CUDA GPUs, in half precision.

Only the codes of a product's own rows are on the device, so data of any size streams through.
Each worker has a stream of its own, so one's copies overlap another's products, and workers take
the GPUs in turn. Candidates are rescored on the host, and get the cosines they would on the CPU.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from pairmine.mining.kernels import Kernels, Product, TooDense
from pairmine.runtime.machine import cores

# Codes times this are exact in half precision, and their scores stay within its range.
CODE_SCALE = 2.0**-6
# Four times half precision's rounding, which a score suffers at most twice.
HALF_SLACK = 2.0**-9
BYTES_PER_SCORE = 16  # with its mask, and room for the selection's scratch space
MOST_SCORES = 1 << 28
MOST_HITS = 1 << 22


class GpuKernels(Kernels):
    block_rows = 1 << 14

    def __init__(self, devices: list[torch.device], free_bytes: int) -> None:
        """`free_bytes` is the least that any of the devices has."""
        workers = -(-cores() // len(devices))
        self.product_scores = min(MOST_SCORES, max(1, free_bytes // workers // BYTES_PER_SCORE))
        self.gpus = len(devices)
        self._turns, self._worker = itertools.cycle(devices), threading.local()

    @staticmethod
    def on_all() -> "GpuKernels":
        devices = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
        return GpuKernels(devices, min(torch.cuda.mem_get_info(device)[0] for device in devices))

    def score_cost(self, width: int) -> float:
        return _score_cost(width) * cores() / self.gpus

    @contextmanager
    def working(self) -> Iterator[None]:
        if not hasattr(self._worker, "device"):
            self._worker.device = device = next(self._turns)
            self._worker.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        stream = self._worker.stream
        with torch.cuda.stream(stream) if stream else nullcontext():
            yield

    def product_with(self, block: torch.Tensor, bias: torch.Tensor, queries: int) -> Product:
        device = self._worker.device
        if block.dtype != torch.int8:
            columns, offsets = block.to(device).T, bias.to(device)
            return lambda rows: torch.addmm(offsets, rows.to(device), columns)
        # Tensor cores want widths that are multiples of 8.
        pad = -block.shape[1] % 8

        def halved(codes: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.pad(codes.to(device), (0, pad)).half().mul_(CODE_SCALE)

        columns = halved(block).T
        offsets = _moved(bias * CODE_SCALE**2, 1).to(device)
        return lambda rows: torch.addmm(offsets, halved(rows), columns)

    def at_least(self, scores: torch.Tensor, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bars = torch.from_numpy(limits)
        if scores.dtype == torch.float16:
            bars = _moved(bars * CODE_SCALE**2, -1)
        passed = scores >= bars.to(scores.device)[:, None]
        if len(scores) > 1 and passed.count_nonzero() > MOST_HITS:
            raise TooDense
        rows, columns = passed.nonzero().int().cpu().T.numpy()
        return rows, columns

    def best(self, scores: torch.Tensor) -> np.ndarray:
        return scores.argmax(dim=1).cpu().numpy()


class ClusterGpuKernels(Kernels):
    """For a planner, which has no GPU. Sent to a worker, these turn into that worker's kernels."""

    block_rows = GpuKernels.block_rows

    def __init__(self, gpus: int, slots: int) -> None:
        self.gpus, self._slots = gpus, slots

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuKernels.on_all, ()

    def score_cost(self, width: int) -> float:
        return _score_cost(width) * self._slots / self.gpus


def _score_cost(width: int) -> float:
    """Nanoseconds of one GPU, from a data-centre card's data sheet. It was not measured."""
    return width * 1e-5 + 5e-3


def _moved(values: torch.Tensor, direction: int) -> torch.Tensor:
    """Half-precision values, moved far enough that no rounding can fail a pair that passes."""
    return (values + direction * HALF_SLACK * (values.abs() + 1e-3)).half()
