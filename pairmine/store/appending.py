"""Adding rows to a store. Its shards stay as they are, and the new manifest makes the change."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pairmine.errors import PairmineError, listing
from pairmine.runtime.commit import INDEX_FOLDER, MANIFEST
from pairmine.runtime.files.arrays import FileArray
from pairmine.runtime.files.paths import children, deliver, remove
from pairmine.runtime.manifests import kind_of, manifest_bytes
from pairmine.runtime.outputs import SHARD, OutputLock
from pairmine.store.batches import Batch
from pairmine.store.checking import DIGEST_BLOCK, Digest
from pairmine.store.columns import stack_tables
from pairmine.store.ids import require_unique
from pairmine.store.sharded import Sharded
from pairmine.store.shards import write_shards, written_ids


def append_store(
    batches: Iterable[Batch], lock: OutputLock, encoder: dict[str, Any] | None, marks: list[str]
) -> None:
    """Add checked batches of the store's width. `marks` is filled by `marked` as they are read."""
    path = lock.path
    with lock.scratch() as scratch:
        old = Sharded.open(path)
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
