"""Read-only memory maps that hold no file descriptor, so a folder may have thousands of shards."""

import ctypes
import mmap
from pathlib import Path

import pyarrow as pa


def map_file(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def drop_pages(mapping: pa.Buffer) -> None:
    """Stop the pages read so far from counting as this process's memory. They stay readable."""
    if hasattr(mmap, "MADV_DONTNEED"):
        start, size = ctypes.c_void_p(mapping.address), ctypes.c_size_t(mapping.size)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_DONTNEED)
