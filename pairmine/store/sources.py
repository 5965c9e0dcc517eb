"""Opening files as a `Store`, and importing them as shards."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.outputs import PathLike, kind_of, read_manifest
from pairmine.progress import track
from pairmine.store import readers
from pairmine.store.batches import Batch
from pairmine.store.checking import Checker, concat_tables
from pairmine.store.columns import Columns, assign_roles
from pairmine.store.shards import write_store
from pairmine.store.side_table import attach, read_side_table
from pairmine.store.store import Store
from pairmine.store.vectors import Vectors

SPILL_BYTES = 256 << 20


def open(
    data: PathLike | Sequence[PathLike],
    *,
    labels: PathLike | None = None,
    embedding_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    skip_invalid: bool = False,
) -> Store:
    """Open a store, or embedding files or folders, without loading them into memory.

    Formats that cannot be mapped are decoded once, into a temporary file if they are large.
    `labels` is a separate file of labels. With `skip_invalid`, rows that are null, all zeros,
    not finite or of another length are left out instead of refused.
    """
    paths = _paths(data)
    columns = Columns(embedding_column, label_column, id_column, split_column)
    batches = _read(paths, labels, columns)
    if len(paths) == 1 and kind_of(paths[0]) and embedding_column is None:
        # These rows were checked and hashed when they were written.
        digest = read_manifest(paths[0], "store")["digest"]
        store = gather(replace(b, table=assign_roles(b.table, columns)) for b in batches)
        store = replace(store, path=paths[0], known_digest=digest)
    else:
        store = gather(_spilled(Checker(columns, skip_invalid).check(batches)))
    return replace(store, encoder=_encoder(paths))


def import_data(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    labels: PathLike | None = None,
    embedding_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    skip_invalid: bool = False,
    overwrite: bool = False,
) -> Store:
    """Stream embedding files into a store at `output`. The options are those of `open`."""
    paths = _paths(data)
    columns = Columns(embedding_column, label_column, id_column, split_column)
    batches = Checker(columns, skip_invalid).check(_read(paths, labels, columns))
    if skip_invalid:
        batches = _without_faults(batches)
    write_store(batches, output, encoder=_encoder(paths), overwrite=overwrite)
    return open(output)


def gather(batches: Iterable[Batch]) -> Store:
    """Checked batches as one store, in which faulty rows keep their numbers but are unselected."""
    chunks, tables, faulty, count = [], [], [], 0
    for batch in batches:
        chunks.append(batch.vectors)
        tables.append(batch.table)
        faulty += [count + row for row in batch.faults]
        count += len(batch.vectors)
    rows = np.delete(np.arange(count), faulty)
    return Store(Vectors(chunks, rows), concat_tables(tables, [len(chunk) for chunk in chunks]))


def _paths(data: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(path) for path in ([data] if isinstance(data, str | Path) else data)]


def _read(paths: list[Path], labels: PathLike | None, columns: Columns) -> Iterator[Batch]:
    batches: Iterator[Batch] = (batch for path in paths for batch in readers.read(path, columns))
    if labels is not None:
        batches = attach(batches, read_side_table(Path(labels)))
    with track("Reading rows") as advance:
        for batch in batches:
            yield batch
            advance(len(batch.vectors))


def _encoder(paths: list[Path]) -> dict[str, Any] | None:
    known = [read_manifest(path, "store")["encoder"] for path in paths if kind_of(path)]
    known = [encoder for encoder in known if encoder]
    if any(encoder != known[0] for encoder in known):
        raise PairmineError("These stores come from different encoders, so they cannot be joined.")
    return known[0] if known else None


def _without_faults(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Drop faulty rows. Rows without ids get their input row numbers, so they stay traceable."""
    count = 0
    for batch in batches:
        numbers = np.arange(len(batch.vectors))
        table = batch.table
        if "id" not in table.column_names:
            table = pa.table([numbers + count, *table.columns], names=["id", *table.column_names])
        count += len(numbers)
        keep = np.delete(numbers, list(batch.faults))
        yield Batch(batch.vectors[keep], table.take(keep))


def _spilled(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join runs of decoded batches into large ones, moving full ones to a temporary file."""
    with tempfile.TemporaryFile() as file:
        run: list[Batch] = []
        size = 0
        for batch in batches:
            if batch.mapped and batch.vectors.nbytes > SPILL_BYTES // 16:
                yield from [*_joined(run, file), batch]
                run, size = [], 0
                continue
            run.append(batch)
            size += batch.vectors.nbytes
            if size >= SPILL_BYTES:
                yield from _joined(run, file)
                run, size = [], 0
        yield from _joined(run, None)


def _joined(run: list[Batch], file: IO[bytes] | None) -> list[Batch]:
    if not run:
        return []
    part = gather(run)
    vectors = np.concatenate(part.vectors.chunks) if len(run) > 1 else run[0].vectors
    if file is not None:
        offset = file.seek(0, 2)
        vectors.tofile(file)
        vectors = np.asarray(np.memmap(file, vectors.dtype, "r", offset, vectors.shape))
    starts = part.vectors.starts.tolist()
    faults = {
        start + row: reason
        for start, batch in zip(starts, run, strict=False)
        for row, reason in batch.faults.items()
    }
    return [Batch(vectors, part.metadata, faults)]
