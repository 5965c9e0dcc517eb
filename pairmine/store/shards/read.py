"""Reading pairmine's own format. No byte of a shard is used before its checksum is compared.

A shard has two: one for the embeddings' values, which are checked when a row of them is first
read, and one for the rest. So a store opens without reading, or downloading, its embeddings.
"""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pairmine.errors import Damaged, PairmineError
from pairmine.runtime.files.arrays import FileArray, JoinedArray, LazyArray
from pairmine.runtime.files.mapping import checksum, drop_pages, map_file
from pairmine.runtime.files.paths import Location, at_once, open_file
from pairmine.runtime.manifests import read_manifest, read_steadily
from pairmine.runtime.progress import track
from pairmine.store.batches import Batch
from pairmine.store.checking import LEFT_OUT, Digest
from pairmine.store.columns import Columns
from pairmine.store.tables.embeddings import from_table

JOINED_BYTES = 256 << 20
WORTH_JOINING = 32
Entry = dict[str, Any]  # of one shard, in the manifest


@dataclass(frozen=True)
class Shards:
    manifest: dict[str, Any]
    unread: list[Batch]  # each shard's columns and faults; of its vectors, only the shape is real
    values: list[FileArray]

    @staticmethod
    def open(path: Location) -> "Shards":
        def read(folder: Location) -> Shards:
            manifest = read_manifest(folder, "store")
            each = map if isinstance(folder, Path) else at_once
            shards = list(each(lambda entry: _open_shard(folder, entry), manifest["shards"]))
            return Shards(manifest, [shard[0] for shard in shards], [shard[1] for shard in shards])

        return read_steadily(path, read)

    def chunks(self) -> list[LazyArray]:
        """`values`, with long runs of small shards joined: rows come fastest from few arrays."""
        chunks: list[LazyArray] = []
        ends = np.cumsum([values.nbytes for values in self.values]) // JOINED_BYTES
        for _, run in groupby(zip(ends, self.values, strict=True), lambda e: (e[0], e[1].dtype)):
            parts = [values for _, values in run]
            chunks += [JoinedArray(*parts)] if len(parts) >= WORTH_JOINING else parts
        return chunks


def read_shards(path: Location, columns: Columns) -> Iterator[Batch]:
    """Every shard, checked whole, for a caller that passes over them once."""
    for entry in read_manifest(path, "store")["shards"]:
        yield _read_shard(path, entry, columns)


def verify_store(path: Location) -> None:
    """Read every byte of a store, and name each shard that is not as it was written."""
    manifest, faults, digest = read_manifest(path, "store", complete=False), [], Digest()
    # Shards from before there were checksums can only be checked all together.
    together = any("values" not in entry for entry in manifest["shards"])
    with track("Verifying shards", len(manifest["shards"])) as advance:
        for entry in manifest["shards"]:
            try:
                shard = _read_shard(path, entry, Columns())
                if together:
                    digest.update(shard.vectors)
                drop_pages(shard.mapping)
            except Damaged as error:
                faults.append(f"{entry['file']} ({error.reason})")
            advance(1)
    if faults:
        raise PairmineError(
            f"{path} has damaged shards: {', '.join(faults)}. Restore them, or write it again."
        )
    if together and str(digest) != manifest["digest"]:
        raise Damaged(path, "the digest of its embeddings has changed")


def values_offset(record: pa.RecordBatch, mapping: pa.Buffer) -> int:
    return record["embedding"].values.buffers()[1].address - mapping.address


def _read_shard(folder: Location, entry: Entry, columns: Columns) -> Batch:
    mapping = _content(folder / entry["file"], entry, with_values=True)
    batch, values = _parse(folder / entry["file"], entry, mapping, columns, mapping)
    values.load()
    return batch


def _open_shard(folder: Location, entry: Entry) -> tuple[Batch, FileArray]:
    whole = isinstance(folder, Path) or "values" not in entry
    mapping = _content(folder / entry["file"], entry, with_values=whole)
    return _parse(folder / entry["file"], entry, mapping, Columns(), mapping if whole else None)


def _content(file: Location, entry: Entry, with_values: bool) -> pa.Buffer:
    """The file's bytes. Without the values, pages that were never touched stand in for those."""
    try:
        with open_file(file) as source:
            size = source.size()
            if size != entry.get("bytes", size):
                raise Damaged(file, f"it has {size:,} bytes, not {entry['bytes']:,}")
            if with_values:
                return map_file(file)
            (start, stop), content = entry["values"], mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            content[:start] = source.read_at(start, 0)
            content[stop:] = source.read_at(size - stop, stop)
            return pa.py_buffer(content)
    except FileNotFoundError as error:
        raise Damaged(file, "it is missing") from error


def _parse(
    file: Location, entry: Entry, content: pa.Buffer, columns: Columns, keep: pa.Buffer | None
) -> tuple[Batch, FileArray]:
    if "values" in entry:
        start, stop = entry["values"]
        if checksum(content[:start], content[stop:]) != entry["rest_checksum"]:
            raise Damaged(file, "its checksum has changed")
    try:
        record = pa.ipc.open_file(content).get_batch(0)
        if len(record) != entry["rows"]:
            raise ValueError(f"it has {len(record)} rows, not {entry['rows']}")
    except (ValueError, OSError) as error:
        raise Damaged(file, error) from error
    (batch,) = from_table(record, columns, content)
    faults = batch.faults | dict.fromkeys(entry.get("skipped", ()), LEFT_OUT)
    lists = record.schema.field("embedding").type
    shape, dtype = (len(record), lists.list_size), np.dtype(f"f{lists.value_type.byte_width}")
    offset, expected = values_offset(record, content), entry.get("values_checksum")
    return (
        replace(batch, faults=faults, checked=columns.embedding is None),
        FileArray(file, offset, shape, dtype, expected, keep),
    )
