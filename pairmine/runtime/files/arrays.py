"""Arrays inside files. One can be sent to another machine, since it only names its bytes."""

import math
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from pairmine.errors import Damaged
from pairmine.runtime.files.mapping import checksum, map_file
from pairmine.runtime.files.paths import Location, open_file


class LazyArray(ABC):
    """`np.asarray` loads it the first time."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, *address: Any) -> None:
        """`address` is the arguments from which a subclass makes the same array elsewhere."""
        self.shape, self.dtype, self._address = shape, dtype, address
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._loaded: np.ndarray | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (type(self), *self._address)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._loaded is None:
            with self._lock:
                if self._loaded is None:
                    self._loaded = self.load()
        return np.array(self._loaded, dtype, copy=copy)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.asarray(self)[rows]

    @property
    def is_open(self) -> bool:
        return self._loaded is not None

    @abstractmethod
    def load(self) -> np.ndarray:
        """Map and check it, keeping nothing."""


class FileArray(LazyArray):
    # A cluster's processes replace it, so that those of one machine share their downloads.
    map_remote: ClassVar[Callable[[Any], pa.Buffer]] = map_file

    def __init__(
        self,
        file: Location,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        expected: str | None,
        mapping: pa.Buffer | None = None,
    ) -> None:
        """`expected` is its checksum. A `mapping` keeps it readable if the file is replaced."""
        self.file, self.offset = file.resolve(), offset
        self.expected, self._mapping = expected, mapping
        super().__init__(shape, dtype, self.file, offset, shape, dtype, expected)

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Reads only those rows, and so cannot check them. For a file that was just checked."""
        start, stop, _ = rows.indices(len(self))
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if start == stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        with open_file(self.file) as file:
            content = file.read_at((stop - start) * row_bytes, self.offset + start * row_bytes)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def load(self) -> np.ndarray:
        mapping = self._mapping
        if mapping is None:
            mapping = (map_file if isinstance(self.file, Path) else FileArray.map_remote)(self.file)
        content = memoryview(mapping)[self.offset :][: self.nbytes]
        if self.expected and checksum(content) != self.expected:
            raise Damaged(self.file, "its checksum has changed")
        return np.ndarray(self.shape, self.dtype, mapping, self.offset)


class JoinedArray(LazyArray):
    """Small arrays of one type and width, which are copied into one temporary file when needed."""

    def __init__(self, *parts: FileArray) -> None:
        self.parts = parts
        super().__init__((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype, *parts)

    def load(self) -> np.ndarray:
        with tempfile.NamedTemporaryFile() as copy:
            for part in self.parts:
                copy.write(part.load().data)
            copy.flush()
            return np.ndarray(self.shape, self.dtype, map_file(Path(copy.name)))


Array = np.ndarray | LazyArray


@cache
def _received(kind: type, *address: Any) -> LazyArray:
    """A worker meets the same arrays in every stage, and maps and checks each once."""
    return kind(*address)
