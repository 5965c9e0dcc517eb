"""One reader per outside format. Each yields `Batch`es and checks only its own format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.readers.arrow import read_parquet
from pairmine.store.readers.folders import natural_key
from pairmine.store.readers.formats import READERS, reader_for
from pairmine.store.readers.source import Source, field_columns
from pairmine.store.tables import reading

__all__ = ["READERS", "natural_key", "read", "with_fields"]


def read(source: Source, columns: Columns) -> Iterator[Batch]:
    with reading(source.path):
        reader = reader_for(source.path)
        if source.names and reader is read_parquet:
            batches = read_parquet(source.path, columns, source.names)
        else:
            batches = reader(source.path, columns)
        yield from with_fields(batches, source.fields)


def with_fields(batches: Iterable[Batch], fields: Mapping[str, Any]) -> Iterator[Batch]:
    for batch in batches:
        new = field_columns(batch.table, fields)
        yield batch.with_columns(new) if new else batch
