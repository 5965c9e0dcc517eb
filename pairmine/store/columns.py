"""Finding the columns that have a role: embedding, label, id and split."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import PairmineError, listing

ROLES = ("id", "label", "split")


@dataclass(frozen=True)
class Columns:
    """The user's name for each role. None means the role's own name, where such a column exists."""

    embedding: str | None = None
    label: str | None = None
    id: str | None = None
    split: str | None = None


def match_column(names: Sequence[str], wanted: str) -> str | None:
    """The column called `wanted`, ignoring letter case and padding if there is no exact match."""
    folded = wanted.strip().casefold()
    matches = [name for name in names if name == wanted] or [
        name for name in names if name.strip().casefold() == folded
    ]
    if len(matches) > 1:
        raise PairmineError(f"The columns {listing(matches)} all match {wanted!r}. Rename one.")
    return matches[0] if matches else None


def require_column(names: Sequence[str], wanted: str) -> str:
    name = match_column(names, wanted)
    if name is None:
        raise PairmineError(f"There is no column {wanted!r}. The columns are {listing(names, 30)}.")
    return name


def role_column(names: Sequence[str], role: str, columns: Columns) -> str | None:
    if (given := getattr(columns, role)) is not None:
        return require_column(names, given)
    return match_column(names, role) or match_column(names, f"{role}s")


def embedding_column(names: Sequence[str], candidates: Sequence[str], columns: Columns) -> str:
    """The named column, or else the only one among `candidates`, those that hold vectors."""
    name = role_column(names, "embedding", columns)
    if name is None and len(candidates) != 1:
        raise PairmineError(
            f"There is no column 'embedding'. Name one of {listing(candidates or names, 30)} "
            "with --embedding-column."
        )
    return name or candidates[0]


def assign_roles(table: pa.Table, columns: Columns) -> pa.Table:
    """Rename the role columns to `id`, `label` and `split`, and give them plain types."""
    names = table.column_names
    roles = {name: role for role in ROLES if (name := role_column(names, role, columns))}
    displaced = {role: f"source_{role}" for role in (*roles.values(), "embedding")}
    table = table.rename_columns([roles.get(name) or displaced.get(name, name) for name in names])
    for role in roles.values():
        table = table.set_column(table.column_names.index(role), role, _plain(table[role], role))
    return table


def _plain(column: pa.ChunkedArray, role: str) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise PairmineError(f"The {role} column holds {column.type}, not one value per row.")
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string()) if role != "id" else column.cast(pa.large_string())
    if role == "label" and pa.types.is_binary(column.type):
        return column.cast(pa.string())
    if role == "label" and pa.types.is_floating(column.type):
        # pandas stores integers as floats once one of them is missing.
        column = column.cast(pa.float64())
        try:
            return pc.if_else(pc.is_nan(column), None, column).cast(pa.int64())
        except pa.ArrowInvalid as error:
            raise PairmineError(
                "The labels have fractions, but classes must be integers or strings. "
                "Name the class column with --label-column."
            ) from error
    return column
