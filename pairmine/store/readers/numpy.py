""".npy and .npz. Neither is ever unpickled."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

from numpy.lib import format as npy

from pairmine.errors import PairmineError
from pairmine.runtime.files.mapping import map_file
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.readers.matrices import Array, from_matrix, from_named, view


def read_npy(path: Path, columns: Columns) -> Iterator[Batch]:
    return from_matrix(map_npy(path))


def read_npz(path: Path, columns: Columns) -> Iterator[Batch]:
    """Unpacked to a temporary folder, since the members of a zip file cannot be mapped."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ZipFile(path) as file:
        arrays = {
            name.removesuffix(".npy"): map_npy(Path(file.extract(name, folder)))
            for name in file.namelist()
        }
    return from_named(arrays, columns)


def map_npy(path: Path) -> Array:
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise PairmineError(
            f"{path.stem!r} holds pickled objects, and pairmine never unpickles. "
            "Save strings with array.astype(str), and embeddings with np.stack(rows)."
        )
    mapping = map_file(path)
    return Array(view(mapping, offset, shape, dtype, fortran), mapping)
