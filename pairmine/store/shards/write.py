"""Writing a store, and adding rows to one: its shards stay, and a new manifest makes the change."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pairmine.errors import PairmineError, listing
from pairmine.runtime.commit import INDEX_FOLDER, MANIFEST
from pairmine.runtime.files.arrays import FileArray
from pairmine.runtime.files.mapping import checksum, map_file
from pairmine.runtime.files.paths import children, deliver, remove
from pairmine.runtime.manifests import kind_of, manifest_bytes, write_manifest
from pairmine.runtime.outputs import SHARD, Output, OutputLock, staged
from pairmine.store.batches import Batch
from pairmine.store.checking import DIGEST_BLOCK, Digest
from pairmine.store.columns import stack_tables
from pairmine.store.ids import require_unique
from pairmine.store.shards.read import Shards, values_offset

SHARD_BYTES = 256 << 20


def write_store(
    batches: Iterable[Batch],
    output: Output,
    *,
    encoder: dict[str, Any] | None = None,
    overwrite: bool = False,
    files: list[str] | None = None,
) -> None:
    """Write checked batches as a store, holding two shards in memory.

    An import gives `files`, which has each input's checksum by the end. Its ids must be unique.
    """
    with staged(output, "store", overwrite) as folder:
        fields = write_shards(batches, folder, Digest())
        if files is not None:
            require_unique(written_ids(folder, fields["shards"]))
            fields["file_checksums"] = files
        write_manifest(folder, "store", fields | {"encoder": encoder})


def written_ids(folder: Path, shards: list[dict[str, Any]]) -> pa.Table:
    """The ids and splits of the valid rows, mapped rather than held in memory."""
    tables = []
    for shard in shards:
        table = pa.ipc.open_file(map_file(folder / shard["file"])).read_all()
        table = table.select([name for name in ("id", "split") if name in table.column_names])
        valid = np.delete(np.arange(shard["rows"]), shard["skipped"]) if shard["skipped"] else None
        tables.append(table if valid is None else table.take(valid))
    return stack_tables(tables)


def write_shards(
    batches: Iterable[Batch], folder: Path, digest: Digest, first: int = 0
) -> dict[str, Any]:
    """Write shards numbered from `first`, and return the manifest's fields for them."""
    writes: list[Future[dict[str, Any]]] = []
    schemas = []
    with ThreadPoolExecutor(1) as writer:  # writes one shard while the next is read
        for number, shard in enumerate(_shard_sized(batches, digest), first):
            schemas.append(shard.table.schema.empty_table())
            stack_tables(schemas)  # what cannot be opened must not be written
            if writes:
                writes[-1].result()
            writes.append(writer.submit(_write_shard, shard, folder / f"shard-{number:05d}.arrow"))
        shards = [write.result() for write in writes]
    if not shards:
        raise PairmineError("There are no rows to write. Check the input.")
    hashes = {"digest": str(digest), "digest_checkpoint": digest.checkpoint}
    return {"width": shard.vectors.shape[1], **hashes, "shards": shards}


def _write_shard(shard: Batch, file: Path) -> dict[str, Any]:
    """Returns the shard's entry in the manifest."""
    table = shard.to_table()
    with pa.OSFile(str(file), "wb") as out, pa.ipc.new_file(out, table.schema) as writer:
        writer.write_table(table)
    mapping = map_file(file)
    start = values_offset(pa.ipc.open_file(mapping).get_batch(0), mapping)
    stop = start + shard.vectors.nbytes
    return {
        "file": file.name,
        "rows": len(shard),
        "skipped": sorted(shard.faults),
        "bytes": mapping.size,
        "values": [start, stop],
        "values_checksum": checksum(shard.vectors),
        "rest_checksum": checksum(mapping[:start], mapping[stop:]),
    }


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


def append_store(
    batches: Iterable[Batch], lock: OutputLock, encoder: dict[str, Any] | None, marks: list[str]
) -> None:
    """Add checked batches of the store's width. `marks` is filled by `marked` as they are read."""
    path = lock.path
    with lock.scratch() as scratch:
        old = Shards.open(path)
        for file in children(path):
            if re.fullmatch(SHARD, file.name) and file.name not in old.manifest["contents"]:
                remove(file)  # from an append that was killed
        digest = _resumed(old.manifest["digest_checkpoint"], old.values)
        fitting = _fitting(batches, stack_tables([shard.table for shard in old.unread]))
        fields = write_shards(fitting, scratch, digest, first=len(old.values))
        ids = written_ids(scratch, fields["shards"])
        require_unique(ids)
        if "id" not in ids.column_names:
            _require_new(old.manifest, marks + [s["values_checksum"] for s in fields["shards"]])
        fields["file_checksums"] = old.manifest.get("file_checksums", []) + marks
        for shard in fields["shards"]:
            deliver(scratch / shard["file"], path / shard["file"], lock.confirm)
        fields |= {"shards": old.manifest["shards"] + fields["shards"], "encoder": encoder}
        files = [shard["file"] for shard in fields["shards"]]
        (scratch / MANIFEST).write_bytes(manifest_bytes("store", fields, files))
        deliver(scratch / MANIFEST, path / MANIFEST, lock.confirm)
        # An index is found by the digest of its rows, so these can never be used again.
        for index in filter(kind_of, children(path / INDEX_FOLDER)):
            remove(index)


def marked(batches: Iterable[Batch], marks: list[str]) -> Iterator[Batch]:
    """Pass on one file's rows, and add the checksum of their values to `marks`."""
    digest, rows = xxhash.xxh3_128(), 0
    for batch in batches:
        digest.update(np.ascontiguousarray(batch.vectors).data)
        rows += len(batch)
        yield batch
    if rows:
        marks.append(digest.hexdigest())


def _require_new(manifest: dict[str, Any], checksums: list[str]) -> None:
    """Rows without ids are known by their values. An older store has only its shards' checksums."""
    known = [shard.get("values_checksum") for shard in manifest["shards"]]
    if {*known, manifest["digest"], *manifest.get("file_checksums", [])}.intersection(checksums):
        raise PairmineError(
            "The store already has all the rows of one of these files. Append only new files, or "
            "give the rows ids if they are meant to repeat."
        )


def _resumed(checkpoint: str, shards: list[FileArray]) -> Digest:
    digest = Digest(checkpoint)
    covered = sum(map(len, shards)) // DIGEST_BLOCK * DIGEST_BLOCK
    for shard in shards:
        if covered < len(shard):
            digest.update(np.asarray(shard)[covered:])
        covered = max(0, covered - len(shard))
    return digest


def _fitting(batches: Iterable[Batch], old: pa.Table) -> Iterator[Batch]:
    """Pass on rows whose columns go with the store's and whose ids are new to it."""
    template, ids = old.schema.empty_table(), []
    for batch in batches:
        template = stack_tables([template, batch.table.schema.empty_table()])
        if "id" in template.column_names:
            ids.append(batch.table.select(["id"]))
        yield batch
    if ids:
        both = stack_tables([old.select(["id"]), *ids])["id"]
        before, added = both[: len(old)], both[len(old) :]
        if repeated := before.filter(pc.is_in(before, added.drop_null())):
            raise PairmineError(
                f"The store already has {len(repeated):,} of these ids: "
                f"{listing(repeated[:6].to_pylist(), 5)}. Append only new rows."
            )
