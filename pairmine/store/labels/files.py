"""Reading a file of labels and attributes."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.store.batches import columns_of
from pairmine.store.columns import Columns, stack_tables
from pairmine.store.readers import field_columns
from pairmine.store.readers.arrow import renamed
from pairmine.store.readers.folders import find_sources
from pairmine.store.readers.matrices import to_values
from pairmine.store.readers.numpy import map_npy
from pairmine.store.readers.tensors import load_torch, to_numpy
from pairmine.store.tables import open_text, read_table, reading, text_pieces
from pairmine.store.tables.delimited import LABEL_NAMES, is_number
from pairmine.store.tables.embeddings import with_class_names
from pairmine.store.tables.headerless import is_headerless, with_roles
from pairmine.store.tables.suffixes import DELIMITED, SHEETS, suffix_of
from pairmine.store.values import spelling, typed

UNNAMED = ("0", "x", "v1")  # what pandas and R call a column that has no name


def read_labels(
    path: Path, columns: Columns, count: Callable[[], int], name: str = "label"
) -> pa.Table:
    """A table, a folder of tables, or a list of values, which becomes the column `name`.

    `count` gives the number of embeddings. It is asked only to tell a header from a label.
    """
    if not path.suffix and not path.exists():
        raise PairmineError(
            f"--labels takes a file, and {path} does not exist. For a column, use --label-column."
        )
    if path.is_dir():
        parts = []
        for source in find_sources([path]):
            part = renamed(read_table(source.path, columns.encoding), source.names)
            parts.append(pa.table(columns_of(part) | field_columns(part, source.fields)))
        return name_columns(stack_tables(parts), columns)
    with reading(path):
        if (suffix := suffix_of(path)) == ".npy":
            return pa.table({name: _of_array(map_npy(path).values)})
        if suffix in (".pt", ".pth"):
            return pa.table({name: _of_array(to_numpy(load_torch(path)))})
        cells = _lone_column(path, columns.encoding)
    if not cells:
        return name_columns(with_class_names(read_table(path, columns.encoding)), columns)
    first, named = (
        cells[0],
        {"id", "split", *LABEL_NAMES[:2], *filter(None, vars(columns).values())},
    )
    if spelling(first) in map(spelling, named):
        name, cells = first, [cell for cell in cells if cell != first]
    elif _is_header(cells, count):
        name, cells = name if spelling(first) in (*UNNAMED, *LABEL_NAMES) else first, cells[1:]
    values = typed(pa.chunked_array([cells], pa.string()))
    is_by_numpy = all(len(cell) > 20 and is_number(cell) for cell in cells)
    return pa.table({name: values.cast(pa.float64()) if is_by_numpy else values})


def name_columns(table: pa.Table, columns: Columns) -> pa.Table:
    """Find the labels in a table that does not say which they are."""
    names = table.column_names
    if is_headerless(names):
        return with_roles(table, columns, numbers="id")
    rest = [name for name in names if name != "index" and not name.startswith("__index_level")]
    if len(rest) == 1 and spelling(rest[0]) in UNNAMED and columns.label is None:
        return table.rename_columns({rest[0]: "label"})
    return table


def _lone_column(path: Path, encoding: str | None) -> list[str]:
    """Every cell of a text file that has one column, or else none."""
    if (suffix := suffix_of(path)) == ".txt":
        with open_text(path, encoding) as file:
            cells = [line.strip() for line in file if line.strip() and not line.startswith("# ")]
        # Labels may have spaces in them, but then they recur.
        spaced = all(any(mark in cell for mark in " \t,;") for cell in cells[1:])
        return [] if spaced and len(set(cells)) == len(cells) > 1 else cells
    if suffix not in DELIMITED + SHEETS:
        return []
    pieces = text_pieces(path, encoding)
    if len(header := next(pieces).column_names) > 1:
        return []
    return header + [cell for piece in pieces for cell in piece[0].to_pylist()]


def _is_header(cells: list[str], count: Callable[[], int]) -> bool:
    """Whether a lone column starts with its name. One line more than the embeddings suggests so."""
    first, seen = cells[0], Counter(map(spelling, cells))
    is_like_the_rest = seen[spelling(first)] > 1 or bool(is_number(first))
    if is_like_the_rest:
        return first in UNNAMED and len(cells) == count() + 1
    # A file that is one label short must not pass for one without a header.
    has_rare_labels = list(seen.values()).count(1) > 1 and not all(map(is_number, cells[1:]))
    return not (has_rare_labels and spelling(first) not in LABEL_NAMES and len(cells) == count())


def _of_array(array: np.ndarray) -> pa.Array:
    if array.ndim == 2 and array.shape[1] > 1:
        raise PairmineError(
            f"it has shape {array.shape}, but --labels takes one value for each row. If these are "
            "the embeddings, swap the two files; if they are one-hot, save their argmax."
        )
    return to_values(array)
