"""Checked batches as one `Store`."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pairmine.store.batches import Batch
from pairmine.store.columns import stack_tables
from pairmine.store.ids import require_unique
from pairmine.store.splits import usual_names
from pairmine.store.store import Store
from pairmine.store.values import spellings, tidy
from pairmine.store.vectors import Vectors

SPILL_BYTES = 256 << 20
SMALL_BYTES = 16 << 20


@dataclass
class _Run:
    """Consecutive rows in the spool."""

    offset: int
    dtype: np.dtype
    rows: int = 0


def concatenate(batches: Iterable[Batch], *, copy: bool = True) -> Store:
    """Faulty rows keep their numbers but are not selected.

    Rows are fetched fastest from few arrays. So with `copy`, all but large mapped batches are
    joined in a spool, which moves from memory to a temporary file when it grows large.
    """
    parts: list[np.ndarray | _Run] = []
    tables: list[pa.Table] = []
    faulty: list[int] = []
    count = 0
    with tempfile.SpooledTemporaryFile(SPILL_BYTES) as spool:
        for batch in batches:
            vectors = batch.vectors
            if not copy or (batch.mapped and vectors.nbytes >= SMALL_BYTES):
                parts.append(vectors)
            else:
                run = parts[-1] if parts else None
                if not isinstance(run, _Run) or run.dtype != vectors.dtype:
                    spool.write(bytes(-spool.tell() % 8))  # keeps the values aligned
                    parts.append(run := _Run(spool.tell(), vectors.dtype))
                spool.write(np.ascontiguousarray(vectors).data)
                run.rows += len(batch)
            tables.append(batch.table)
            faulty += [count + row for row in batch.faults]
            count += len(batch)
        size = spool.tell()
        spool.seek(0)
        spooled = np.memmap(spool, mode="r") if size > SPILL_BYTES else spool.read()
    chunks = [
        np.ndarray((part.rows, vectors.shape[1]), part.dtype, spooled, part.offset)
        if isinstance(part, _Run)
        else part
        for part in parts
    ]
    metadata = tidy_roles(stack_tables(tables))
    invalid = np.array(faulty, int)
    return Store(Vectors(chunks, np.delete(np.arange(count), invalid)), metadata, invalid=invalid)


def require_unique_ids(store: Store) -> None:
    if "id" in store.column_names:
        table = store.metadata.select([n for n in ("id", "split") if n in store.column_names])
        require_unique(table.take(store.rows) if len(store.invalid) else table)


def tidy_roles(table: pa.Table) -> pa.Table:
    """One spelling for each label and split. Shards keep them as typed, since rows that are
    appended later can change which is the commonest, or what -1 means.
    """
    for name, keys in (("label", spellings), ("split", usual_names)):
        if name in table.column_names:
            column = tidy(table[name], name, keys)
            table = table.set_column(table.column_names.index(name), name, column)
    return table
