"""The unit that every reader yields, and the checks that every row passes."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import PairmineError, listing
from pairmine.store.columns import Columns, embedding_column

MAX_WIDTH = 16_384
BATCH_BYTES = 32 << 20


@dataclass
class Batch:
    """Consecutive rows of a source.

    `faults` maps a row that could not be read to the reason; its place in `vectors` holds zeros.
    `mapped` says that `vectors` is a view of a file, and so costs no memory to keep.
    """

    vectors: np.ndarray
    table: pa.Table
    faults: dict[int, str] = field(default_factory=dict)
    mapped: bool = False

    def __post_init__(self) -> None:
        self.vectors = as_float_matrix(self.vectors)
        self.mapped = self.mapped and not self.vectors.flags.owndata
        if self.table.num_columns and len(self.table) != len(self.vectors):
            raise PairmineError(
                f"There are {len(self.vectors):,} embeddings but {len(self.table):,} values of "
                f"{listing(self.table.column_names)}. Give one for each row."
            )


def as_float_matrix(array: np.ndarray) -> np.ndarray:
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise PairmineError(
            f"Embeddings must be numbers in rows and columns, not {array.dtype} of shape "
            f"{array.shape}."
        )
    if len(array) and not 0 < array.shape[1] <= MAX_WIDTH:
        raise PairmineError(
            f"Rows have {array.shape[1]:,} values; pairmine takes 1 to {MAX_WIDTH:,}. "
            "Is the matrix transposed?"
        )
    if array.dtype in (np.float16, np.float32, np.float64):
        return array
    return array.astype(np.float64 if array.dtype.itemsize > 4 else np.float32)


def holds_vectors(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    is_list = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in is_list) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def from_record_batch(record: pa.RecordBatch, columns: Columns, mapped: bool = False) -> Batch:
    """Split Arrow rows into the matrix, without a copy where possible, and the other columns."""
    candidates = [column.name for column in record.schema if holds_vectors(column.type)]
    name = embedding_column(record.schema.names, candidates, columns)
    vectors, faults = from_list_array(record[name])
    return Batch(vectors, pa.Table.from_batches([record]).drop_columns(name), faults, mapped)


def from_list_array(lists: pa.Array) -> tuple[np.ndarray, dict[int, str]]:
    if not holds_vectors(lists.type):
        raise PairmineError(
            f"The embedding column holds {lists.type}, not lists of numbers. "
            "Name the right one with --embedding-column."
        )
    lists = getattr(lists, "storage", lists)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    usual = np.bincount(lengths, minlength=2)[1:].argmax() + 1
    good = lengths == usual
    if good.all():
        return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, usual), {}
    values = lists.filter(good).flatten().to_numpy(zero_copy_only=False)
    vectors = np.zeros((len(lists), usual), values.dtype)
    vectors[good] = values.reshape(-1, usual)
    return vectors, {
        int(row): f"has {lengths[row]} values, not {usual}" if lengths[row] else "is null or empty"
        for row in np.flatnonzero(~good)
    }


def find_faults(batch: Batch) -> dict[int, str]:
    """Every row that has no direction, with the reason."""
    bits = batch.vectors.dtype.itemsize * 8
    infinity = np.array(np.inf, batch.vectors.dtype).view(f"int{bits}")
    faults = {}
    step = max(1, (1 << 18) // batch.vectors.shape[1])
    for start in range(0, len(batch.vectors), step):
        # Without its sign, a float's bits order as its magnitude does, and NaN sorts above
        # infinity. Integers are quick in numpy where float16 is not.
        rows = batch.vectors[start : start + step].view(f"int{bits}")
        peaks = (rows & np.iinfo(rows.dtype).max).max(axis=1)
        for row in np.flatnonzero((peaks == 0) | (peaks >= infinity)).tolist():
            faults[start + row] = "holds NaN or infinity" if peaks[row] else "is all zeros"
    return dict(sorted((faults | batch.faults).items()))
