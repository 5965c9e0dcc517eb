"""Parquet and Arrow files that hold the images' bytes, as those on the Hugging Face Hub do."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairmine.encode.layouts.folders import image_splits
from pairmine.encode.layouts.listing import OUR_COLUMNS, Listing, walk
from pairmine.encode.layouts.tables import TableColumns
from pairmine.errors import PairmineError, listing
from pairmine.store.batches import columns_of
from pairmine.store.columns import assign_roles, require_column, role_column, stack_tables
from pairmine.store.readers.arrow import ipc_records
from pairmine.store.tables import reading
from pairmine.store.tables.embeddings import with_class_names

SUFFIXES = (".parquet", ".arrow")
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"II*\0", b"MM\0*")
ROWS_AT_ONCE = 64


def holds_pictures(file: Path) -> bool:
    """Whether the file has a column of images, and none called `embedding`."""
    if not file.is_file() or file.suffix.lower() not in SUFFIXES:
        return False
    try:
        head = _head(file)
        return bool(_pictures(head)) and not role_column(
            head.column_names, "embedding", TableColumns()
        )
    except PairmineError:
        return False  # the reader of embeddings says what is wrong with it


def packed_files(folder: Path) -> list[Path]:
    """The folder's files, if the first holds images. Those called cache-* are `map`'s leavings."""
    files = (folder / f for f in walk(folder, SUFFIXES) if not Path(f).name.startswith("cache-"))
    first = next(files, None)
    return [first, *files] if first and holds_pictures(first) else []


def list_packed(files: list[Path], columns: TableColumns, root: Path | None = None) -> Listing:
    root = root or Path(os.path.commonpath([file.parent for file in files]))
    head = _head(files[0])
    found = [require_column(head.column_names, columns.path)] if columns.path else _pictures(head)
    if len(found) > 1 or found[0] not in _pictures(head):
        raise PairmineError(
            f"The columns {listing(_pictures(head))} hold images. Name one with --path-column."
        )
    shards, tables = [file.relative_to(root) for file in files], []
    for shard, split in zip(shards, image_splits(shards), strict=True):
        table = assign_roles(_facts(root / shard, _pictures(head)), columns)
        taken = {name: f"source_{name}" for name in OUR_COLUMNS[1:] if name in table.column_names}
        rows = range(len(table))
        ours = {"id": [f"{shard.as_posix()}/{row}" for row in rows]}
        ours |= {"split": [split] * len(rows)} if split and len(files) > 1 else {}
        where = {"shard": [str(root / shard)] * len(rows), "member": np.arange(len(rows))}
        tables.append(pa.table(ours | columns_of(table.rename_columns(taken)) | where))
    return Listing(stack_tables(tables), read=partial(_contents, found[0]))


def _records(
    file: Path, names: list[str] | None = None, start: int = 0
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Runs of rows, each with the number of its first. Row groups before `start` are not read."""
    with reading(file):
        if file.suffix.lower() == ".parquet":
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            sizes = [parquet.metadata.row_group(k).num_rows for k in range(parquet.num_row_groups)]
            first = int(np.searchsorted(np.cumsum(sizes), start, "right"))
            done = sum(sizes[:first])
            records = parquet.iter_batches(ROWS_AT_ONCE, range(first, len(sizes)), names)
        else:
            done, records = 0, ipc_records(file)[1]
        for record in records:
            yield done, record if names is None else record.select(names)
            done += len(record)


def _head(file: Path) -> pa.Table:
    return next((pa.table(record[:8]) for _, record in _records(file)), pa.table({}))


def _bytes_in(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    has_field = pa.types.is_struct(column.type) and "bytes" in column.type.names
    return pc.struct_field(column, "bytes") if has_field else column


def _pictures(head: pa.Table) -> list[str]:
    def is_picture(cell: object) -> bool:
        return isinstance(cell, bytes) and cell.startswith(SIGNATURES) and cell[8:12] != b"WAVE"

    return [
        name
        for name, column in columns_of(head).items()
        if (cells := _bytes_in(column)).type in (pa.binary(), pa.large_binary(), pa.binary_view())
        and any(map(is_picture, cells.to_pylist()))
    ]


def _facts(file: Path, pictures: list[str]) -> pa.Table:
    """All but the images. One column is read in any case, to count the rows."""
    names = [name for name in _head(file).column_names if name not in pictures]
    parts = [pa.table(record).select(names) for _, record in _records(file, names or pictures[:1])]
    if not names:
        return pa.table({"label": pa.nulls(sum(map(len, parts)))})
    return with_class_names(pa.concat_tables(parts)).combine_chunks()


def _contents(column: str, table: pa.Table) -> Iterator[bytes]:
    rows = zip(table["shard"].to_pylist(), table["member"].to_pylist(), strict=True)
    for file, group in groupby(rows, key=lambda row: Path(row[0])):
        wanted = np.array([member for _, member in group])
        for start, record in _records(file, [column], wanted[0]):
            low, high = wanted.searchsorted([start, start + len(record)])
            cells = _bytes_in(record[0]).take(wanted[low:high] - start)
            yield from (cell or b"" for cell in cells.to_pylist())
            if high == len(wanted):
                break
