"""The vecs and bin files of the nearest-neighbour benchmarks. Only their size vouches for them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pairmine.errors import PairmineError
from pairmine.runtime.files.mapping import drop_pages, map_file
from pairmine.store.batches import MAX_WIDTH, RESIDENT_BYTES, Batch
from pairmine.store.columns import Columns
from pairmine.store.readers.matrices import Array, from_matrix, view

VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BINS = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}


def read_vecs(path: Path, columns: Columns) -> Iterator[Batch]:
    """Every row starts with its own length."""
    mapping = map_file(path)
    if not mapping.size:
        return
    width = int(np.frombuffer(mapping, "<i4", 1)[0])
    if not 0 < width <= MAX_WIDTH:
        raise ValueError(f"its first row claims {width:,} values")
    row = np.dtype([("width", "<i4"), ("values", VECS[path.suffix.lower()], (width,))])
    if mapping.size % row.itemsize:
        raise ValueError(f"its size is not a whole number of rows of {width} values")
    rows = np.frombuffer(mapping, row)
    step = RESIDENT_BYTES // row.itemsize
    for start in range(0, len(rows), step):
        if len(wrong := np.flatnonzero(rows["width"][start : start + step] != width)):
            raise PairmineError(
                f"row {start + wrong[0]} is not {width} values long, as the first is. "
                "Save rows of one length."
            )
        drop_pages(mapping)
    yield from from_matrix(Array(rows["values"], mapping))


def read_bin(path: Path, columns: Columns) -> Iterator[Batch]:
    """The counts of rows and columns, then the values."""
    mapping = map_file(path)
    shape = tuple(np.frombuffer(mapping, "<u4", 2).tolist())
    return from_matrix(Array(view(mapping, 8, shape, np.dtype(BINS[path.suffix.lower()])), mapping))
