"""A matrix of embeddings that lies in one or many arrays, in memory or mapped."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch

from pairmine.devices import map_on_cores, spans

R = TypeVar("R")
BATCH_VALUES = 1 << 20


class Vectors:
    """Selected rows of stacked 2-D arrays, read on demand as float32 unit vectors.

    The arrays are never written to, and never copied whole.
    """

    def __init__(self, chunks: Sequence[np.ndarray], rows: np.ndarray | None = None) -> None:
        self.chunks = list(chunks)
        self.starts = np.cumsum([0, *map(len, chunks)])
        self.rows = np.arange(self.starts[-1]) if rows is None else rows
        self.width: int = chunks[0].shape[1]
        self.dtype = np.result_type(*{chunk.dtype for chunk in chunks})

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: np.ndarray | slice) -> "Vectors":
        return Vectors(self.chunks, self.rows[which])

    def raw(self, which: np.ndarray | slice) -> np.ndarray:
        """A copy of the rows as they are stored."""
        rows = self.rows[which]
        if len(self.chunks) == 1:
            return _gather(self.chunks[0], rows)
        out = np.empty((len(rows), self.width), self.dtype)
        homes = np.searchsorted(self.starts, rows, side="right") - 1
        for home, places in group_by(homes):
            out[places] = _gather(self.chunks[home], rows[places] - self.starts[home])
        return out

    def unit(self, which: np.ndarray | slice = slice(None)) -> torch.Tensor:
        """The rows scaled to length 1. A row of zeros stays zero."""
        rows, norms = self.with_norms(which)
        return rows.div_(norms[:, None])

    def with_norms(self, which: np.ndarray | slice) -> tuple[torch.Tensor, torch.Tensor]:
        """Float32 rows of some safe length, and those lengths."""
        stored = torch.from_numpy(self.raw(which))
        rows = stored.float()
        norms = torch.linalg.vector_norm(rows, dim=1)
        unsafe = np.flatnonzero(~((norms.numpy() > 1e-12) & (norms.numpy() < 1e12)))
        if len(unsafe):
            # Squares this small or large leave float32's range, so shrink those rows first.
            peaks = stored[unsafe].abs().amax(dim=1, keepdim=True).double().clamp(min=1e-308)
            rows[unsafe] = (stored[unsafe] / peaks).float()
            norms[unsafe] = torch.linalg.vector_norm(rows[unsafe], dim=1).clamp(min=0.5)
        return rows, norms

    def map(self, function: Callable[[slice, torch.Tensor], R]) -> Iterator[R]:
        """`function(span, unit rows)` over all rows, in cache-sized batches on all cores."""
        batches = spans(len(self), max(1, BATCH_VALUES // self.width))
        return map_on_cores(lambda span: function(span, self.unit(span)), batches)


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and the end."""
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def _gather(chunk: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # `take` is the quicker, but would first copy the whole of a strided array.
    return (
        chunk.take(rows, axis=0) if chunk.flags.c_contiguous else np.ascontiguousarray(chunk[rows])
    )


def group_by(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct non-negative key, ascending, with the places that hold it."""
    if len(keys) == 0:
        return
    order = stable_order(keys)
    ordered = keys[order]
    for start, stop in pairwise(run_starts(ordered).tolist()):
        yield int(ordered[start]), order[start:stop]


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of non-negative integers, by the fastest route that numpy has."""
    top, bits = int(keys.max(initial=0)), len(keys).bit_length()
    if top < 1 << 16:
        return np.argsort(keys.astype(np.uint16), kind="stable")  # a radix sort
    if top.bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    # Sorting values is vectorised and argsort is not, so carry the place in the low bits.
    packed = keys.astype(np.int64) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed
