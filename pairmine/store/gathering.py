"""Checked batches as one `Store`."""

import logging
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pairmine.errors import listing
from pairmine.store.batches import Batch
from pairmine.store.columns import is_text, stack_tables
from pairmine.store.store import Store
from pairmine.store.vectors import Vectors

log = logging.getLogger("pairmine")

SPILL_BYTES = 256 << 20
SMALL_BYTES = 16 << 20


@dataclass
class _Run:
    """Consecutive rows in the spool."""

    offset: int
    dtype: np.dtype
    rows: int = 0


def gather(batches: Iterable[Batch], *, copy: bool = True) -> Store:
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
    metadata = stack_tables(tables)
    if "label" in metadata.column_names and is_text(metadata["label"].type):
        _warn_of_lookalikes(metadata["label"].unique().drop_null().to_pylist())
    return Store(Vectors(chunks, np.delete(np.arange(count), faulty)), metadata)


def _warn_of_lookalikes(classes: list[str]) -> None:
    """They are not merged, since "a" and "A" may well be two classes."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(" .\t\0")].append(name)
    if alike := [name for names in spellings.values() if len(names) > 1 for name in names]:
        log.warning("These labels look alike, but count as different classes: %s.", listing(alike))
