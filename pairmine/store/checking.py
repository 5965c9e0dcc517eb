"""The single pass in which incoming rows are checked and fingerprinted."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import xxhash

from pairmine.errors import PairmineError
from pairmine.store.batches import BATCH_BYTES, Batch, find_faults
from pairmine.store.columns import Columns, assign_roles

log = logging.getLogger("pairmine")


@dataclass
class Checker:
    """Passes on batches of one width, with their roles assigned and their faults listed."""

    columns: Columns = field(default_factory=Columns)
    skip_invalid: bool = False
    width: int | None = None
    rows: int = 0
    skipped: int = 0
    examples: list[str] = field(default_factory=list)

    def check(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if len(batch.vectors):
                yield self._check(batch)
        if self.rows == self.skipped:
            raise PairmineError("The data has no usable rows.")
        if self.skipped:
            log.warning("Skipped %d invalid rows: %s.", self.skipped, "; ".join(self.examples))

    def _check(self, batch: Batch) -> Batch:
        count, width = batch.vectors.shape
        self.width = self.width or width
        if width != self.width:
            other = dict.fromkeys(range(count), f"has {width} values, not {self.width}")
            batch = Batch(np.zeros((count, self.width), batch.vectors.dtype), batch.table, other)
        batch = replace(batch, table=assign_roles(batch.table, self.columns))
        batch.faults = find_faults(batch)
        for row, reason in list(batch.faults.items())[: 5 - len(self.examples)]:
            name = f"row {self.rows + row}"
            if "id" in batch.table.column_names:
                name = f"id {batch.table['id'][row].as_py()!r} ({name})"
            self.examples.append(f"{name} {reason}")
        if batch.faults and not self.skip_invalid:
            raise PairmineError(
                f"Some embeddings are invalid: {'; '.join(self.examples)}. "
                "Fix them, or pass --skip-invalid to leave them out."
            )
        self.skipped += len(batch.faults)
        self.rows += count
        return batch


class Digest:
    """A hash of rows that does not depend on how they were cut into batches."""

    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()

    def update(self, vectors: np.ndarray) -> None:
        step = max(1, BATCH_BYTES // max(1, vectors[:1].nbytes))
        for start in range(0, len(vectors), step):
            self._hash.update(np.ascontiguousarray(vectors[start : start + step]).data)

    def __str__(self) -> str:
        return self._hash.hexdigest()


def concat_tables(tables: list[pa.Table], lengths: list[int]) -> pa.Table:
    """Stack tables whose extra columns may differ. `lengths` covers tables with no columns."""
    with_split = {"split" in table.column_names for table in tables}
    if len(with_split) > 1:
        raise PairmineError(
            "Some of the files have a split column and others do not. Give it to all or to none."
        )
    padded = [
        table if table.num_columns else pa.table({"": pa.nulls(length)}).drop_columns("")
        for table, length in zip(tables, lengths, strict=True)
    ]
    try:
        return pa.concat_tables(padded, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise PairmineError(
            f"The files disagree on a column's type ({error}). Save it as one type."
        ) from error
