"""The one reader for tables that people save: CSV, TSV, JSON Lines and Parquet."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.errors import PairmineError, listing
from pairmine.store.delimited import read_rows
from pairmine.store.values import typed

DELIMITED = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (*DELIMITED, *JSON_LINES, ".parquet")
PIECE_ROWS = 1024


def read_table(path: Path) -> pa.Table:
    """A whole table. CSV cells stay as typed, so `007` and `NA` are text and only "" is null.

    A CSV column becomes integers only if every cell is a plainly written integer.
    """
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise PairmineError(f"{path} is not a table. Save it as one of {listing(TABLE_SUFFIXES)}.")
    with reading(path):
        return pq.read_table(path) if suffix == ".parquet" else whole(text_pieces(path), path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into one message that names it."""
    if not path.exists():
        raise PairmineError(f"{path} does not exist. Check the path.")
    try:
        yield
    except PairmineError as error:
        raise PairmineError(f"Cannot read {path}: {error}") from error
    except UnicodeDecodeError as error:
        raise PairmineError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from error
    except (ValueError, OSError, EOFError, BadZipFile, pa.ArrowException) as error:
        raise PairmineError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Check that the file is whole and "
            "that its suffix names its format."
        ) from error


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")


def text_pieces(path: Path) -> Iterator[pa.Table]:
    """A text table, a few rows at a time. CSV cells are all strings."""
    with open_text(path) as file:
        if path.suffix.lower() in JSON_LINES:
            yield from map(_from_objects, _pieces(_json_objects(file)))
            return
        rows = read_rows(file)
        names = next(rows)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise PairmineError(f"several columns are called {listing(repeated)}. Rename them.")
        yield pa.schema(dict.fromkeys(names, pa.string())).empty_table()
        for piece in _pieces(rows):
            yield pa.table([pa.array(cells) for cells in zip(*piece, strict=True)], names)


def whole(pieces: Iterable[pa.Table], path: Path) -> pa.Table:
    """Pieces of the text table at `path`, joined and given their types."""
    table = pa.concat_tables(list(pieces) or [pa.table({})], promote_options="permissive")
    if path.suffix.lower() in JSON_LINES:
        return table
    return pa.table([typed(column) for column in table.columns], table.column_names)


def _pieces(rows: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(rows, PIECE_ROWS)), [])


def _json_objects(file: TextIO) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if not isinstance(row, dict):
                raise ValueError(f"it holds a {type(row).__name__}")
        except ValueError as error:
            raise PairmineError(
                f"line {number} is not a JSON object ({error}). Write one object on each line."
            ) from error
        yield row


def _from_objects(rows: list[dict[str, Any]]) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(key for row in rows for key in row):
        try:
            columns[name] = pa.array([row.get(name) for row in rows])
        except (pa.ArrowException, OverflowError) as error:
            raise PairmineError(
                f"the values of {name!r} are not of one type ({error}). Save them as one type."
            ) from error
    return pa.table(columns)
