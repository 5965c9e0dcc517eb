"""Adding rows to a store. Its shards stay as they are, and the new manifest makes the change."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairmine.claims import reserved
from pairmine.errors import PairmineError, listing
from pairmine.files.arrays import FileArray
from pairmine.files.paths import Location, children, deliver, remove
from pairmine.files.swaps import INDEX_FOLDER, MANIFEST
from pairmine.manifests import kind_of, manifest_bytes
from pairmine.outputs import SHARD
from pairmine.store.batches import Batch
from pairmine.store.checking import DIGEST_BLOCK, Digest
from pairmine.store.columns import stack_tables
from pairmine.store.sharded import Sharded
from pairmine.store.shards import write_shards


def append_store(batches: Iterable[Batch], path: Location, encoder: dict[str, Any] | None) -> None:
    """Add checked batches of the store's width."""
    with reserved(path) as claim, claim.scratch() as scratch:
        old = Sharded.open(path)
        for file in children(path):
            if re.fullmatch(SHARD, file.name) and file.name not in old.manifest["contents"]:
                remove(file)  # from an append that was killed
        digest = _resumed(old.manifest["digest_checkpoint"], old.values)
        fitting = _fitting(batches, stack_tables([shard.table for shard in old.unread]))
        fields = write_shards(fitting, scratch, digest, first=len(old.values))
        claim.confirm()
        for shard in fields["shards"]:
            deliver(scratch / shard["file"], path / shard["file"])
        fields |= {"shards": old.manifest["shards"] + fields["shards"], "encoder": encoder}
        files = [shard["file"] for shard in fields["shards"]]
        (scratch / MANIFEST).write_bytes(manifest_bytes("store", fields, files))
        claim.confirm()
        deliver(scratch / MANIFEST, path / MANIFEST)
        # An index is found by the digest of its rows, so these can never be used again.
        for index in filter(kind_of, children(path / INDEX_FOLDER)):
            remove(index)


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
