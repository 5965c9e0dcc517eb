"""One reader per outside format. Each yields `Batch`es and checks only its own format."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from pairmine.store.batches import Batch
from pairmine.store.columns import Columns, match_column
from pairmine.store.readers.folders import Source, natural_key
from pairmine.store.readers.formats import READERS, reader_for
from pairmine.store.tables import reading

__all__ = ["READERS", "natural_key", "read", "with_fields"]


def read(sources: Iterable[Source], columns: Columns) -> Iterator[Batch]:
    for source in sources:
        with reading(source.path):
            yield from with_fields(reader_for(source.path)(source.path, columns), source.fields)


def with_fields(batches: Iterable[Batch], fields: dict[str, str | int | None]) -> Iterator[Batch]:
    """Give every row the same value in each of `fields`, unless it has such a column itself."""
    for batch in batches:
        new = {
            name: pa.repeat(value, len(batch))
            for name, value in fields.items()
            if not match_column(batch.table.column_names, name)
        }
        yield batch.with_columns(new) if new else batch
