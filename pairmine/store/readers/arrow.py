"""Parquet and Arrow IPC."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.store.batches import Batch, from_record_batch
from pairmine.store.columns import Columns


def read_parquet(path: Path, columns: Columns) -> Iterator[Batch]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for record in file.iter_batches(batch_size=4096):
            yield from_record_batch(record, columns)


def read_ipc(path: Path, columns: Columns) -> Iterator[Batch]:
    """Either of the two formats that share the `.arrow` suffix."""
    source = pa.memory_map(str(path))
    whole = source.read_buffer()
    source.seek(0)
    if whole[:6].to_pybytes() == b"ARROW1" if len(whole) >= 6 else False:
        file = pa.ipc.open_file(source)
        records = (file.get_batch(k) for k in range(file.num_record_batches))
    else:
        records = pa.ipc.open_stream(source)
    for record in records:
        batch = from_record_batch(record, columns)
        # A compressed file is decoded into memory rather than viewed.
        batch.mapped = 0 <= batch.vectors.ctypes.data - whole.address < whole.size
        yield batch
