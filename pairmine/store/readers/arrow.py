"""Parquet, Arrow IPC, and the folders of Arrow streams that Hugging Face saves."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.errors import PairmineError
from pairmine.runtime.files.mapping import map_file
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.tables import T, reading, validated
from pairmine.store.tables.embeddings import from_table

END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


def read_parquet(
    path: Path, columns: Columns, names: Mapping[Any, str] | None = None
) -> Iterator[Batch]:
    # Buffered, so that a row group of any size is read a little at a time.
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for record in map(validated, file.iter_batches(batch_size=2048)):
            yield from from_table(renamed(record, names) if names else record, columns)


def renamed(table: T, names: Mapping[Any, str]) -> T:
    """The columns that a lake's schema still has, which it knows by field id or by another name."""
    ids = {each.name: (each.metadata or {}).get(b"PARQUET:field_id") for each in table.schema}
    now = {old: names.get(old) or names.get(int(number or -1)) for old, number in ids.items()}
    kept = {old: new for old, new in now.items() if new}
    return table.select(list(kept)).rename_columns(list(kept.values())) if kept else table


def read_orc(path: Path, columns: Columns) -> Iterator[Batch]:
    from pyarrow.orc import ORCFile

    file = ORCFile(path)
    for stripe in range(file.nstripes):
        yield from from_table(validated(file.read_stripe(stripe)), columns)


def read_ipc(path: Path, columns: Columns) -> Iterator[Batch]:
    mapping, records = ipc_records(path)
    for record in records:
        yield from from_table(record, columns, mapping)


def ipc_records(path: Path) -> tuple[pa.Buffer, Iterator[pa.RecordBatch]]:
    """The mapped file and its rows, in either of the two formats that share the `.arrow` suffix."""
    mapping = map_file(path)
    content = memoryview(mapping)
    if bytes(content[:6]) == b"ARROW1":
        file = pa.ipc.open_file(mapping)
        records = map(file.get_batch, range(file.num_record_batches))
    elif bytes(content[-8:]) == END_OF_STREAM:
        records = pa.ipc.open_stream(mapping)
    else:  # pyarrow would read a stream that is cut between two batches without complaint
        raise PairmineError("it is cut short or is not Arrow. Write it again and close the writer.")
    return mapping, map(validated, records)


def read_hugging_face(path: Path, columns: Columns) -> Iterator[Batch]:
    for entry in json.loads((path / "state.json").read_bytes()).get("_data_files", []):
        file = path / entry["filename"]
        with reading(file):
            yield from read_ipc(file, columns)
