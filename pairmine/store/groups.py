"""Attribute columns, which say which group each row is in."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.store.arrays import to_column, to_numpy
from pairmine.store.columns import match_column, require_column
from pairmine.store.store import Store

log = logging.getLogger("pairmine")


def attribute_columns(groups: Any, whole: Store, part: Store) -> dict[str, pa.ChunkedArray]:
    """The attributes of `part`, a selection from `whole`.

    `groups` names columns of the store (a list, or one string with commas), or holds values for
    each row of `whole` or of `part`: a table, a mapping of columns, or an array.
    """
    if groups is None:
        return {}
    if isinstance(groups, str):
        groups = [groups] if groups in whole.column_names else groups.strip(",").split(",")
    if _are_names(groups, whole, part):
        names = [require_column(whole.column_names, name) for name in groups]
        return {name: _checked(name, part.column(name)) for name in names}
    columns = {}
    for name, values in _named_values(groups).items():
        column = pa.table([to_column(values, f"The attribute {name!r}")], ["values"])[0]
        if len(column) == len(whole):
            column = column.filter(np.isin(whole.rows, part.rows))
        elif len(column) != len(part):
            raise PairmineError(
                f"There are {len(part):,} rows to score but {len(column):,} values of {name!r}. "
                "Give one value for each row, and several attributes as a dict of such columns."
            )
        columns[str(name)] = column
    return columns


def _are_names(groups: Any, whole: Store, part: Store) -> bool:
    """Whether `groups` names columns, rather than giving a string for each row."""
    if not isinstance(groups, list | tuple) or not all(isinstance(name, str) for name in groups):
        return False
    has_columns = all(match_column(whole.column_names, name) for name in groups)
    return has_columns or len(groups) not in (len(whole), len(part))


def _checked(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    distinct = 0 if pa.types.is_nested(column.type) else len(column.unique())
    if distinct > max(20, len(column) // 2):
        log.warning(
            "The column %r has %d values in %d rows, so its groups are too small to score. "
            "Sort the values into a few bins, or name another column with --groups.",
            name,
            distinct,
            len(column),
        )
    return column


def _named_values(groups: Any) -> Mapping[str, Any]:
    if isinstance(groups, pa.Table | pa.RecordBatch):
        return dict(zip(groups.schema.names, groups.columns, strict=True))
    if isinstance(groups, Mapping) or hasattr(groups, "columns"):
        return dict(groups.items())
    if len(getattr(groups, "shape", ())) == 2:
        return {f"group_{k}": column for k, column in enumerate(to_numpy(groups).T)}
    return {getattr(groups, "name", None) or "group": groups}
