"""The unit that every reader yields."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError, listing
from pairmine.runtime.files.mapping import drop_pages

MAX_WIDTH = 16_384
PIECE_BYTES = 4 << 20
RESIDENT_BYTES = 64 << 20
FLOATS = (np.float16, np.float32, np.float64)


@dataclass
class Batch:
    """Consecutive rows of a source.

    `faults` maps each row that cannot be used to the reason. Such a row keeps its place.
    """

    vectors: np.ndarray
    table: pa.Table
    faults: dict[int, str] = field(default_factory=dict)
    mapping: pa.Buffer | None = None  # the mapped file that the rows were read from
    ragged: pa.Array | None = None  # the rows as they came, if their lengths differ
    checked: bool = False  # whether `faults` is known to be complete

    def __post_init__(self) -> None:
        self.vectors = as_float_matrix(self.vectors)
        if not self.table.num_columns:
            self.table = no_columns(len(self.vectors))
        if len(self.table) != len(self.vectors):
            raise PairmineError(
                f"There are {len(self.vectors):,} embeddings but {len(self.table):,} values of "
                f"{listing(self.table.column_names)}. Give one for each row."
            )

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def mapped(self) -> bool:
        """Whether `vectors` is a view of the file, and so costs no memory to keep."""
        file = self.mapping
        return file is not None and 0 <= self.vectors.ctypes.data - file.address < file.size

    def pieces(self) -> Iterator["Batch"]:
        """The same rows, in runs that fit the processor's cache."""
        for span in piece_spans(len(self), self.vectors[:1].nbytes):
            inside = range(span.start, span.stop)
            yield replace(
                self,
                vectors=self.vectors[span],
                table=self.table[span],
                faults={row - span.start: why for row, why in self.faults.items() if row in inside},
                ragged=None if self.ragged is None else self.ragged[span],
            )

    def with_columns(self, columns: dict[str, pa.Array | pa.ChunkedArray]) -> "Batch":
        """Add these columns, in place of any of the same name."""
        return replace(self, table=pa.table(columns_of(self.table) | columns))

    def to_table(self) -> pa.Table:
        """One record batch, which ends in a fixed-size list column, `embedding`."""
        lists = pa.FixedSizeListArray.from_arrays(self.vectors.reshape(-1), self.vectors.shape[1])
        return pa.table(columns_of(self.table.combine_chunks()) | {"embedding": lists})


def no_columns(rows: int) -> pa.Table:
    return pa.table({"": pa.nulls(rows)}).drop_columns("")


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def piece_spans(rows: int, row_bytes: int) -> Iterator[slice]:
    step = max(1, PIECE_BYTES // max(1, row_bytes))
    return (slice(start, min(rows, start + step)) for start in range(0, rows, step))


def streamed(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Small batches for a caller that passes over them once, leaving little of a file resident."""
    touched = 0
    for batch in batches:
        for piece in batch.pieces():
            yield piece
            touched += piece.vectors.nbytes
            if touched >= RESIDENT_BYTES and piece.mapping is not None:
                drop_pages(piece.mapping)
                touched = 0


def as_float_matrix(array: np.ndarray) -> np.ndarray:
    if array.shape == (0,):  # how numpy saves an empty list of rows
        array = np.empty((0, 0))
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise PairmineError(
            f"Embeddings must be numbers in rows and columns, not {array.dtype} of shape "
            f"{array.shape}. Give one row for each example."
        )
    if len(array) and not 0 < array.shape[1] <= MAX_WIDTH:
        raise PairmineError(
            f"Rows have {array.shape[1]:,} values; pairmine takes 1 to {MAX_WIDTH:,}. "
            "Is the matrix transposed?"
        )
    if array.dtype in FLOATS:
        return array
    return array.astype(np.float64 if array.dtype.itemsize > 4 else np.float32)
