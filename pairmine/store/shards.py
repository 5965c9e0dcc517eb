"""pairmine's own format: uncompressed Arrow IPC shards and a manifest."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.outputs import PathLike, read_manifest, staged, write_manifest
from pairmine.store.batches import Batch, from_record_batch
from pairmine.store.checking import Digest, concat_tables
from pairmine.store.columns import Columns

SHARD_BYTES = 256 << 20


def write_store(
    batches: Iterable[Batch],
    path: PathLike,
    *,
    encoder: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write checked batches as a store, holding about one shard in memory."""
    with staged(path, "store", overwrite) as folder:
        digest, shards, schemas = Digest(), [], []
        for number, group in enumerate(_shard_sized(batches)):
            shard = _joined(group)
            table = to_table(shard)
            name = f"shard-{number:05d}.arrow"
            with pa.ipc.new_file(str(folder / name), table.schema) as writer:
                writer.write_table(table)
            digest.update(shard.vectors)
            shards.append({"file": name, "rows": len(table)})
            schemas.append(table.drop_columns("embedding").schema.empty_table())
        concat_tables(schemas, [0] * len(schemas))  # what cannot be opened must not be written
        fields = {"width": shard.vectors.shape[1], "digest": str(digest), "encoder": encoder}
        write_manifest(folder, "store", fields | {"shards": shards})


def read_shards(path: Path, columns: Columns) -> Iterator[Batch]:
    """Map each shard. No embedding is read from disk until it is used."""
    for shard in read_manifest(path, "store")["shards"]:
        file = path / shard["file"]
        try:
            record = pa.ipc.open_file(pa.memory_map(str(file))).get_batch(0)
            if len(record) != shard["rows"]:
                raise ValueError(f"it has {len(record)} rows, not {shard['rows']}")
        except (ValueError, OSError) as error:
            raise PairmineError(f"{file} is damaged ({error}). Import the data again.") from error
        yield from_record_batch(record, columns, mapped=True)


def to_table(batch: Batch) -> pa.Table:
    """The batch as one record batch with a fixed-size list column, `embedding`."""
    lists = pa.FixedSizeListArray.from_arrays(batch.vectors.reshape(-1), batch.vectors.shape[1])
    names = [*batch.table.column_names, "embedding"]
    return pa.table([*batch.table.combine_chunks().columns, lists], names=names)


def _shard_sized(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    group, size = [], 0
    for batch in batches:
        step = max(1, SHARD_BYTES // 8 // max(1, batch.vectors[:1].nbytes))
        for start in range(0, len(batch.vectors), step):
            group.append(Batch(batch.vectors[start : start + step], batch.table.slice(start, step)))
            size += group[-1].vectors.nbytes + group[-1].table.nbytes
            if size >= SHARD_BYTES:
                yield group
                group, size = [], 0
    if group:
        yield group


def _joined(group: list[Batch]) -> Batch:
    table = concat_tables([part.table for part in group], [len(part.vectors) for part in group])
    return Batch(np.concatenate([part.vectors for part in group]), table)
