"""pairmine's own format: uncompressed Arrow IPC shards and a manifest."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.outputs import PathLike, read_manifest, staged, write_manifest
from pairmine.store.batches import Batch
from pairmine.store.checking import LEFT_OUT, Digest
from pairmine.store.columns import Columns, stack_tables
from pairmine.store.mapping import map_file
from pairmine.store.records import from_table

SHARD_BYTES = 256 << 20


def write_store(
    batches: Iterable[Batch],
    path: PathLike,
    *,
    encoder: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write checked batches as a store, holding two shards in memory."""
    with staged(path, "store", overwrite) as folder:
        write_manifest(
            folder, "store", write_shards(batches, folder, Digest()) | {"encoder": encoder}
        )


def write_shards(
    batches: Iterable[Batch], folder: Path, digest: Digest, first: int = 0
) -> dict[str, Any]:
    """Write shards numbered from `first`, and return the manifest's fields for them."""
    shards: list[dict[str, Any]] = []
    schemas = []
    with ThreadPoolExecutor(1) as writer:  # writes one shard while the next is read
        writing = writer.submit(lambda: None)
        for number, shard in enumerate(_shard_sized(batches, digest), first):
            name = f"shard-{number:05d}.arrow"
            shards.append({"file": name, "rows": len(shard), "skipped": sorted(shard.faults)})
            schemas.append(shard.table.schema.empty_table())
            stack_tables(schemas)  # what cannot be opened must not be written
            writing.result()
            writing = writer.submit(_write_shard, shard.to_table(), folder / name)
        writing.result()
    if not shards:
        raise PairmineError("There are no rows to write. Check the input.")
    hashes = {"digest": str(digest), "digest_checkpoint": digest.checkpoint}
    return {"width": shard.vectors.shape[1], **hashes, "shards": shards}


def read_shards(path: Path, columns: Columns) -> Iterator[Batch]:
    """Map each shard. No embedding is read from disk until it is used."""
    for shard in read_manifest(path, "store")["shards"]:
        file = path / shard["file"]
        try:
            mapping = map_file(file)
            record = pa.ipc.open_file(mapping).get_batch(0)
            if len(record) != shard["rows"]:
                raise ValueError(f"it has {len(record)} rows, not {shard['rows']}")
        except (ValueError, OSError) as error:
            raise PairmineError(f"{file} is damaged ({error}). Import the data again.") from error
        (batch,) = from_table(record, columns, mapping)
        faults = batch.faults | dict.fromkeys(shard.get("skipped", ()), LEFT_OUT)
        yield replace(batch, faults=faults, checked=columns.embedding is None)


def _write_shard(table: pa.Table, path: Path) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as out:
        out.write_table(table)


def _shard_sized(batches: Iterable[Batch], digest: Digest) -> Iterator[Batch]:
    """Runs of rows of one type. Each is overwritten once the run after the next is asked for."""
    # Reused, since fresh pages cost as much as the copy.
    buffers = cycle(np.empty((2, SHARD_BYTES), np.uint8))
    tables: list[pa.Table] = []
    faults: dict[int, str] = {}
    room, rows, size = np.empty((0, 0)), 0, 0
    for piece in (piece for batch in batches for piece in batch.pieces()):
        vectors, cost = piece.vectors, piece.vectors.nbytes + piece.table.nbytes
        if rows and (size + cost > SHARD_BYTES or vectors.dtype != room.dtype):
            yield Batch(room[:rows], stack_tables(tables), faults)
            tables, faults, rows, size = [], {}, 0, 0
        if not rows:
            shape = (SHARD_BYTES // vectors[0].nbytes, vectors.shape[1])
            room = np.ndarray(shape, vectors.dtype, next(buffers))
        room[rows : rows + len(piece)] = vectors
        digest.update(room[rows : rows + len(piece)])
        tables.append(piece.table)
        faults |= {rows + row: reason for row, reason in piece.faults.items()}
        rows, size = rows + len(piece), size + cost
    if rows:
        yield Batch(room[:rows], stack_tables(tables), faults)
