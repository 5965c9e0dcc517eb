"""One reader per outside format. Each yields `Batch`es and checks only its own format."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from pairmine.errors import PairmineError, listing
from pairmine.outputs import kind_of
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.readers import arrow, numpy
from pairmine.store.shards import read_shards

READERS: dict[str, Callable[[Path, Columns], Iterator[Batch]]] = {
    ".parquet": arrow.read_parquet,
    ".arrow": arrow.read_ipc,
    ".feather": arrow.read_ipc,
    ".npy": numpy.read_npy,
    ".npz": numpy.read_npz,
}


def read(path: Path, columns: Columns) -> Iterator[Batch]:
    """The rows of a store, a file, or a folder of files of one format in natural order."""
    if kind_of(path):
        yield from read_shards(path, columns)
        return
    for file in _files(path):
        try:
            yield from READERS[file.suffix.lower()](file, columns)
        except (ValueError, OSError, EOFError, BadZipFile, pa.ArrowException) as error:
            raise PairmineError(f"Cannot read {file}: {error}") from error


def natural_key(path: Path) -> list[int | str]:
    """Sorts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise PairmineError(f"{path} does not exist. Check the path.")
    found = path.glob("[!._]*") if path.is_dir() else [path]
    files = sorted((file for file in found if file.suffix.lower() in READERS), key=natural_key)
    if not files:
        raise PairmineError(f"{path} is not a store and has no file of {listing(READERS, 20)}.")
    if len(suffixes := {file.suffix.lower() for file in files}) > 1:
        raise PairmineError(f"{path} mixes {listing(sorted(suffixes))} files. Name those to read.")
    return files
