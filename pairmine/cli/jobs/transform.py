"""Writing the embeddings after W."""

import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from pairmine.cli.jobs.files import PARQUET_MARK, TRANSFORMED, npy_header
from pairmine.errors import PairmineError, require_options
from pairmine.projection.applying import as_model, stream, suited_vectors
from pairmine.runtime.files.paths import Location, PathLike, is_within, locate
from pairmine.runtime.outputs import check_inputs, staged
from pairmine.store import as_store
from pairmine.store.batches import Batch, columns_of
from pairmine.store.readers import READERS
from pairmine.store.shards.write import write_store
from pairmine.store.store import account

log = logging.getLogger("pairmine")


def transform(
    model: Any,
    data: Any,
    output: PathLike,
    *,
    split: str | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Location:
    """Write the projected rows of `data` to `output`, and return that path.

    A path ending in .npy gets the matrix alone. One ending in .parquet, or else a store, also gets
    all the other columns. Float16 rows stay float16; others become float32. `model` is a
    fitted `Debiaser` or its path, and `reading` the options of `open`.
    """
    target = locate(output)
    suffix = target.suffix.lower()
    if suffix in READERS and suffix not in (".npy", ".parquet"):
        raise PairmineError(f"Cannot write {suffix}. Name a .parquet or .npy file, or a folder.")
    require_options(reading, as_store)
    fitted, store = as_model(model), as_store(data, **reading).split(split)
    check_inputs(target, store.inputs)
    projection, vectors = fitted.classifier.projection, suited_vectors(fitted, store)
    precision = torch.float16 if store.vectors.dtype == np.float16 else torch.float32
    table, is_part = store.table(), len(store) < store.vectors.starts[-1]
    if is_part:  # the input's row numbers stand in for ids, so the rows stay traceable
        table = pa.table({"id": store.ids} | columns_of(table))
    batches = (
        Batch(z.numpy(), table[span])
        for span, z in stream(vectors, lambda rows: projection(rows).to(precision))
    )
    for note in account(store):
        log.warning(note)
    if suffix not in READERS:
        write_store(batches, target, overwrite=overwrite)
        return target
    if folder := next((path for path in store.inputs if is_within(target, path)), None):
        raise PairmineError(
            f"{target} would become part of the data in {folder}. Write it somewhere else."
        )
    with staged(target, TRANSFORMED, overwrite) as file:
        if suffix == ".parquet":
            _write_parquet(batches, file)
        else:
            _write_npy(batches, file, len(store))
    if suffix == ".npy" and is_part and split is None:
        log.warning("%s lacks the rows that were left out; .parquet would keep the ids.", target)
    return target


def _write_parquet(batches: Iterator[Batch], file: Path) -> None:
    tables = map(Batch.to_table, batches)
    first = next(tables)
    # Dictionaries and statistics of embedding values cost time and gain nothing.
    others = first.column_names[:-1]
    with pq.ParquetWriter(
        file, first.schema, use_dictionary=others, write_statistics=others
    ) as out:
        for table in chain([first], tables):
            out.write_table(table)
        out.add_key_value_metadata(PARQUET_MARK)


def _write_npy(batches: Iterator[Batch], file: Path, rows: int) -> None:
    first = next(batches)
    with file.open("wb") as out:
        out.write(npy_header(first.vectors.dtype.str, (rows, first.vectors.shape[1])))
        for batch in chain([first], batches):
            batch.vectors.tofile(out)
