"""Labels and attributes that come in a file of their own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.errors import PairmineError, listing
from pairmine.store.batches import Batch
from pairmine.store.readers.numpy import load


def read_side_table(path: Path) -> pa.Table:
    try:
        if path.suffix.lower() == ".npy":
            return pa.table({"label": load(path).squeeze()})
        return pq.read_table(path)
    except (ValueError, OSError, pa.ArrowException) as error:
        raise PairmineError(f"Cannot read labels from {path}: {error}") from error


def attach(batches: Iterable[Batch], side: pa.Table) -> Iterator[Batch]:
    """Add the columns of `side` to the rows, by position."""
    done = 0
    for batch in batches:
        part = side.slice(done, len(batch.vectors))
        done += len(batch.vectors)
        if shared := set(side.column_names) & set(batch.table.column_names):
            raise PairmineError(f"Both the data and the labels file have {listing(shared)}.")
        if done <= len(side):
            columns = [*batch.table.columns, *part.columns]
            names = batch.table.column_names + part.column_names
            yield replace(batch, table=pa.table(columns, names=names))
    if done != len(side):
        raise PairmineError(
            f"There are {done:,} embeddings but {len(side):,} labels. Give one label for each row."
        )
