"""Adding rows to a store. Its shards stay as they are, and one rename makes the change."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import PairmineError, listing
from pairmine.outputs import INDEX_FOLDER, MANIFEST, kind_of, read_manifest, write_manifest
from pairmine.store.batches import Batch
from pairmine.store.checking import DIGEST_BLOCK, Digest
from pairmine.store.columns import Columns, stack_tables
from pairmine.store.shards import read_shards, write_shards

WORK_FOLDER = ".appending"


def append_store(batches: Iterable[Batch], path: Path, encoder: dict[str, Any] | None) -> None:
    """Add checked batches of the store's width."""
    with _work_folder(path) as work:
        manifest, old = read_manifest(path, "store"), list(read_shards(path, Columns()))
        digest = _resumed(manifest["digest_checkpoint"], old)
        fitting = _fitting(batches, stack_tables([shard.table for shard in old]))
        fields = write_shards(fitting, work, digest, first=len(old))
        for shard in fields["shards"]:
            (work / shard["file"]).replace(path / shard["file"])
        fields |= {"shards": manifest["shards"] + fields["shards"], "encoder": encoder}
        write_manifest(work, "store", fields, [shard["file"] for shard in fields["shards"]])
        (work / MANIFEST).replace(path / MANIFEST)
    # An index is found by the digest of its rows, so these can never be used again.
    for index in filter(kind_of, (path / INDEX_FOLDER).glob("*")):
        shutil.rmtree(index, ignore_errors=True)


@contextmanager
def _work_folder(store: Path) -> Iterator[Path]:
    """Its fixed name makes it a lock as well."""
    work = store / WORK_FOLDER
    try:
        work.mkdir()
    except FileExistsError as error:
        raise PairmineError(
            f"Another append to {store} is running, or was killed. If none is running, delete "
            f"{work} and try again; the store itself is intact."
        ) from error
    try:
        yield work
    finally:
        shutil.rmtree(work)


def _resumed(checkpoint: str, shards: list[Batch]) -> Digest:
    digest = Digest(checkpoint)
    covered = sum(map(len, shards)) // DIGEST_BLOCK * DIGEST_BLOCK
    for shard in shards:
        digest.update(shard.vectors[covered:])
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
