"""One file to read, and what its surroundings say about its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from pairmine.store.columns import match_column

T = TypeVar("T", pa.Table, pa.RecordBatch)


@dataclass
class Source:
    """A file or folder that one reader reads."""

    path: Path
    fields: dict[str, Any] = field(default_factory=dict)  # columns with one value for all its rows
    names: Mapping[Any, str] = field(default_factory=dict)  # see `renamed`
    ordered: bool = True  # whether the user can know its place among the other files
    sides: dict[Path, str] = field(default_factory=dict)  # files of its columns, with their names


def renamed(table: T, names: Mapping[Any, str]) -> T:
    """The columns that a lake's schema still has, which it knows by field id or by another name."""
    ids = {each.name: (each.metadata or {}).get(b"PARQUET:field_id") for each in table.schema}
    now = {old: names.get(old) or names.get(int(number or -1)) for old, number in ids.items()}
    kept = {old: new for old, new in now.items() if new}
    return table.select(list(kept)).rename_columns(list(kept.values())) if kept else table


def field_columns(table: pa.Table, fields: Mapping[str, Any]) -> dict[str, pa.Array]:
    """A column for each of `fields`, unless the table has such a column itself."""
    return {
        name: pa.repeat(value, len(table))
        for name, value in fields.items()
        if not match_column(table.column_names, name)
    }
