""".npy and .npz. Neither is ever unpickled."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns, embedding_column


def read_npy(path: Path, columns: Columns) -> Iterator[Batch]:
    yield Batch(np.asarray(load(path)), pa.table({}), mapped=True)


def read_npz(path: Path, columns: Columns) -> Iterator[Batch]:
    yield from_named_arrays(load(path), columns)


def from_named_arrays(arrays: Mapping[str, np.ndarray], columns: Columns) -> Batch:
    """One matrix, and beside it the arrays that have one value per row."""
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and array.shape[1] > 1]
    name = embedding_column(list(arrays), matrices, columns)
    vectors = arrays[name]
    table = {}
    for key, array in arrays.items():
        if key != name and array.shape in ((len(vectors),), (len(vectors), 1)):
            table[key] = array.reshape(-1)
        elif key != name and key.lower().rstrip("s") in ("label", "id", "split"):
            raise PairmineError(f"{key!r} has shape {array.shape}, not ({len(vectors)},).")
    return Batch(vectors, pa.table(table))


def load(path: Path) -> Any:
    """A mapped array from .npy, or a dict of arrays from .npz."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError as error:
        if "pickle" not in str(error) and "Python objects" not in str(error):
            raise
        raise PairmineError(
            "it holds pickled objects or is not a numpy file, and pairmine never unpickles. "
            "Save strings with array.astype(str), and embeddings with np.stack(rows)."
        ) from error
