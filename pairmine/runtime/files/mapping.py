"""Read-only memory maps that hold no file descriptor, so a folder may have thousands of shards."""

import ctypes
import json
import mmap
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from pairmine.errors import PairmineError
from pairmine.runtime.files.paths import Location, at_once, open_file
from pairmine.runtime.files.s3 import S3Path

PIECE_BYTES = 16 << 20


def map_file(file: Location) -> pa.Buffer:
    """A file on S3 is first copied to a temporary one, which lasts as long as the result."""
    if isinstance(file, Path):
        with pa.memory_map(str(file)) as mapped:
            return mapped.read_buffer()
    with tempfile.NamedTemporaryFile() as copy:
        download(file, Path(copy.name))
        return map_file(Path(copy.name))


def local_copy(path: Location, scratch: Path) -> Path:
    """`path` itself, or else its download under `scratch`."""
    if isinstance(path, Path):
        return path
    files = [path] if path.is_file() else [path / name for name in path.files()]
    if not files:
        raise PairmineError(f"{path} does not exist. Check the address.")
    at_once(lambda file: download(file, scratch / file.key), files)
    return scratch / path.key


def download(file: S3Path, copy: Path) -> None:
    """In several pieces at once, since S3 limits the speed of each request."""
    with open_file(file) as source:
        size = source.size()
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(b"")

        def piece(start: int) -> None:
            with copy.open("r+b") as out:
                out.seek(start)
                out.write(source.read_at(min(PIECE_BYTES, size - start), start))

        at_once(piece, range(0, size, PIECE_BYTES))


def drop_pages(mapping: pa.Buffer) -> None:
    """Stop the pages read so far from counting as this process's memory. They stay readable."""
    if hasattr(mmap, "MADV_DONTNEED"):
        start, size = ctypes.c_void_p(mapping.address), ctypes.c_size_t(mapping.size)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_DONTNEED)


def safetensors_header(content: Any) -> tuple[dict[str, Any], int]:
    """The header, and where its offsets count from. The library tells neither."""
    view = memoryview(content)
    start = 8 + int.from_bytes(view[:8], "little")
    return json.loads(bytes(view[8:start])), start


def checksum(*buffers: Any) -> str:
    digest = xxhash.xxh3_128()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()
