"""An array inside a file. It can be sent to another machine, since it names its bytes."""

import fcntl
import math
import threading
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from pairmine.errors import Damaged
from pairmine.files.mapping import checksum, download, map_file
from pairmine.files.paths import Location, open_file


class FileArray:
    """`np.asarray` maps it, and checks it the first time. Slicing reads only those rows."""

    # Where a cluster's processes on one machine share their downloads.
    downloads: ClassVar[Path | None] = None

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
        self.file, self.offset, self.shape, self.dtype = file.resolve(), offset, shape, dtype
        self.expected, self._mapping = expected, mapping
        self._checked: np.ndarray | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.file, self.offset, self.shape, self.dtype, self.expected)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._checked is None:
            with self._lock:
                if self._checked is None:
                    self._checked = self.load()
        return np.array(self._checked, dtype, copy=copy)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with open_file(self.file) as file:
            content = file.read_at((stop - start) * row_bytes, self.offset + start * row_bytes)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def load(self) -> np.ndarray:
        """Map and check it, keeping nothing."""
        mapping = self._map() if self._mapping is None else self._mapping
        content = memoryview(mapping)[self.offset :][: math.prod(self.shape) * self.dtype.itemsize]
        if self.expected and checksum(content) != self.expected:
            raise Damaged(self.file, "its checksum has changed")
        return np.ndarray(self.shape, self.dtype, mapping, self.offset)

    def _map(self) -> pa.Buffer:
        if isinstance(self.file, Path) or self.downloads is None:
            return map_file(self.file)
        self.downloads.mkdir(parents=True, exist_ok=True)
        copy = self.downloads / checksum(str(self.file).encode())
        with copy.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not copy.exists():
                download(self.file, copy.with_suffix(".tmp"))
                copy.with_suffix(".tmp").replace(copy)
        return map_file(copy)


Array = np.ndarray | FileArray


@cache
def _received(*address: Any) -> FileArray:
    """A worker meets the same arrays in every stage, and maps and checks each once."""
    return FileArray(*address)
