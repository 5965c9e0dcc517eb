"""What the array formats share: a matrix in a mapped file, perhaps with named arrays beside it."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError, listing
from pairmine.store.batches import FLOATS, Batch, piece_spans
from pairmine.store.columns import ROLES, Columns, embedding_column, role_column
from pairmine.store.splits import USUAL_NAMES, split_in, words_of

log = logging.getLogger("pairmine")

BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # numpy has no such type


class Array(NamedTuple):
    values: np.ndarray
    mapping: pa.Buffer | None = None


def view(
    mapping: pa.Buffer, offset: int, shape: tuple[int, ...], dtype: np.dtype, fortran: bool = False
) -> np.ndarray:
    """The array that fills the mapped file from `offset` on."""
    size = offset + math.prod(shape) * dtype.itemsize
    if size != mapping.size:
        raise PairmineError(
            f"it has {mapping.size:,} bytes, but {dtype} of shape {shape} makes {size:,}. "
            "It is cut short, or is several files joined. Save it again."
        )
    return np.ndarray(shape, dtype, mapping, offset, order="F" if fortran else "C")


def from_matrix(array: Array, table: pa.Table | None = None) -> Iterator[Batch]:
    """The whole matrix if its rows can be used where they lie, or else converted pieces."""
    matrix, mapping = array
    if matrix.ndim == 3 and matrix.shape[1] == 1:  # batches of one, stacked
        matrix = matrix[:, 0]
    table = pa.table({}) if table is None else table
    if matrix.ndim != 2 or (matrix.dtype in FLOATS and matrix.strides[1] == matrix.itemsize):
        yield Batch(matrix, table, mapping=mapping)
        return
    for span in piece_spans(len(matrix), matrix[:1].nbytes):
        yield Batch(np.ascontiguousarray(_widened(matrix[span])), table[span], mapping=mapping)


def from_named(arrays: Mapping[str, Array], columns: Columns) -> Iterator[Batch]:
    """One matrix, and beside it the arrays that have one value per row."""
    shapes = {name: array.values.shape for name, array in arrays.items()}
    matrices = [name for name, shape in shapes.items() if len(shape) > 1 and shape[-1] > 1]
    splits = [split_in(name) for name in matrices]
    if columns.embedding is None and None not in splits and len(set(splits)) == len(splits) > 1:
        yield from _by_split(arrays, columns)
        return
    chosen = embedding_column(list(arrays), matrices, columns)
    rows = shapes.pop(chosen)[:1]
    fitting = [name for name, shape in shapes.items() if shape in (rows, (*rows, 1))]
    for role in ROLES:
        wanted = getattr(columns, role) in (None, *shapes)  # else it may be in a labels file
        name = role_column(list(shapes), role, columns) if wanted else None
        if name and name not in fitting:
            raise PairmineError(
                f"{name!r} has shape {shapes[name]}, not {rows}. Give one value for each row."
            )
    if others := [name for name in shapes if name not in fitting]:
        log.warning("Read %r, but not %s, which have other shapes.", chosen, listing(others))
    table = pa.table({name: to_values(arrays[name].values) for name in fitting})
    yield from from_matrix(arrays[chosen], table)


def _by_split(arrays: Mapping[str, Array], columns: Columns) -> Iterator[Batch]:
    """Arrays such as `X_train`, `y_train`, `X_test` and `y_test`."""
    parts: dict[str | None, dict[str, Array]] = defaultdict(dict)
    for name, array in arrays.items():
        rest = "_".join(word for word in words_of(name) if word not in USUAL_NAMES)
        parts[split_in(name)]["label" if rest == "y" and not columns.label else rest] = array
    if others := parts.pop(None, None):
        log.warning("Did not read %s, which name no split.", listing(others))
    for split, part in parts.items():
        for batch in from_named(part, columns):
            yield batch.with_columns({"split": pa.repeat(split, len(batch))})


def to_values(array: np.ndarray) -> pa.Array:
    """One value per row, as Arrow."""
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise PairmineError(f"it has shape {array.shape}. Give one value for each row.")
    array = _widened(array.reshape(-1))
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8")
    return pa.array(array.astype(array.dtype.newbyteorder("=")))


def _widened(array: np.ndarray) -> np.ndarray:
    if array.dtype != BFLOAT16:
        return array
    return (array["bfloat16"].astype(np.uint32) << 16).view(np.float32)
