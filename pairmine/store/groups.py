"""Attribute columns, which say which group each row is in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.store.arrays import to_column, to_numpy
from pairmine.store.columns import require_column
from pairmine.store.store import Store


def attribute_columns(groups: Any, whole: Store, part: Store) -> dict[str, pa.ChunkedArray]:
    """The attributes of `part`, a selection from `whole`.

    `groups` names columns of the store (a list, or one string with commas), or holds values for
    each row of `whole` or of `part`: a table, a mapping of columns, or an array.
    """
    if groups is None:
        return {}
    if isinstance(groups, str):
        groups = [groups] if groups in whole.column_names else groups.split(",")
    is_list = isinstance(groups, list | tuple) and all(isinstance(name, str) for name in groups)
    if is_list and (len(groups) != len(whole) or set(groups) <= set(whole.column_names)):
        names = [require_column(whole.column_names, name) for name in groups]
        return {name: part.column(name) for name in names}
    columns = {}
    for name, values in _named_values(groups).items():
        column = pa.table([to_column(values, f"The attribute {name!r}")], ["values"])[0]
        if len(column) == len(whole):
            column = column.filter(np.isin(whole.rows, part.rows))
        elif len(column) != len(part):
            raise PairmineError(
                f"There are {len(part):,} rows to score but {len(column):,} values of {name!r}."
            )
        columns[str(name)] = column
    return columns


def _named_values(groups: Any) -> Mapping[str, Any]:
    if isinstance(groups, pa.Table | pa.RecordBatch):
        return dict(zip(groups.schema.names, groups.columns, strict=True))
    if isinstance(groups, Mapping) or hasattr(groups, "columns"):
        return dict(groups.items())
    if len(getattr(groups, "shape", ())) == 2:
        return {f"group_{k}": column for k, column in enumerate(to_numpy(groups).T)}
    return {getattr(groups, "name", None) or "group": groups}
