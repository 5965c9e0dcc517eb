"""Selected rows of a matrix that lies in one or many arrays, in memory or in files."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from pairmine.runtime.files.arrays import Array, LazyArray
from pairmine.runtime.files.paths import at_once
from pairmine.store.sorting import group_by


class Stack:
    """The arrays are never written to, and one is opened only when a row of it is read."""

    def __init__(self, chunks: Sequence[Array], rows: np.ndarray | None = None) -> None:
        self.chunks = list(chunks)
        self.starts = np.cumsum([0, *map(len, chunks)])
        self.rows = np.arange(self.starts[-1]) if rows is None else rows
        self.width: int = chunks[0].shape[1]
        self.dtype = np.result_type(*{chunk.dtype for chunk in chunks})

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: np.ndarray | slice) -> Self:
        selected = copy(self)
        selected.rows = self.rows[which]
        return selected

    def raw(self, which: np.ndarray | slice) -> np.ndarray:
        """A copy of the rows as they are stored."""
        rows = self.rows[which]
        if len(self.chunks) == 1:
            return _gather(self.chunks[0], rows)
        if len(rows):
            home = self.starts.searchsorted(rows.min(), "right") - 1
            if rows.max() < self.starts[home + 1]:
                found = _gather(self.chunks[home], rows - self.starts[home])
                return found.astype(self.dtype, copy=False)
        out = np.empty((len(rows), self.width), self.dtype)
        groups = list(group_by(self.starts.searchsorted(rows, "right") - 1))
        needed = (self.chunks[home] for home, _ in groups)
        if closed := [each for each in needed if isinstance(each, LazyArray) and not each.is_open]:
            at_once(np.asarray, closed)  # each is read whole, to be checked
        for home, places in groups:
            out[places] = _gather(self.chunks[home], rows[places] - self.starts[home])
        return out


def _gather(chunk: Array, rows: np.ndarray) -> np.ndarray:
    # `take` is the quicker, but would first copy the whole of a strided array.
    array = np.asarray(chunk)
    if array.flags.c_contiguous:
        return array.take(rows, axis=0)
    return np.ascontiguousarray(array[rows])
