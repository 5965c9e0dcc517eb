"""JSON in its usual shapes, as one flat object for each row."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from pairmine.errors import PairmineError, listing

Row = dict[str, Any]
ROLE_KEYS = {"id", "ids", "label", "labels", "embedding", "embeddings"}
# Where embedding services and vector databases put a row's fields.
ENVELOPES = {"response", "body", "data", "metadata", "metadatas", "meta", "payload", "properties"}


def json_rows(file: Iterable[str], by_line: bool) -> Iterator[Row]:
    """Spark calls JSON Lines `.json`, so the first two lines decide unless `by_line` is set."""
    lines: Iterator[tuple[int, str]] = (
        (number, line) for number, line in enumerate(file, 1) if line.strip()
    )
    first = list(islice(lines, 2))
    lines = chain(first, lines)
    is_whole = [line[:1] + line.rstrip()[-1:] == "{}" for _, line in first]
    if by_line or is_whole in ([], [True, True]):
        return (_opened(_object(*line)) for line in lines)
    return map(_opened, _rows_of(json.loads("".join(line for _, line in lines))))


def _object(number: int, line: str) -> Row:
    try:
        row = json.loads(line)
        if not isinstance(row, dict):
            raise ValueError(f"it holds a {type(row).__name__}")
    except ValueError as error:
        raise PairmineError(
            f"line {number} is not a JSON object ({error}). Write one object on each line."
        ) from error
    return row


def _rows_of(document: Any) -> Iterable[Row]:
    if isinstance(document, list):
        return map(_as_row, document)
    if not isinstance(document, dict):
        raise PairmineError("it holds one value, not a table. Save a list of objects.")
    values, has_roles = document.values(), bool(ROLE_KEYS & set(map(str.lower, document)))
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):  # pandas
        return (dict(zip(map(str, document["columns"]), r, strict=True)) for r in document["data"])
    if values and all(isinstance(value, dict) for value in values):
        inner = dict.fromkeys(key for value in values for key in value)
        if has_roles or (len(inner) > len(document) and not ROLE_KEYS & inner.keys()):  # pandas
            return (
                {"index": k} | {n: cells.get(k) for n, cells in document.items()} for k in inner
            )
    elif lists := {name: v for name, v in document.items() if isinstance(v, list) and v}:
        vectors = [v for v in lists.values() if any(isinstance(x, float) and x % 1 for x in v)]
        records = [name for name, v in lists.items() if isinstance(v[0], dict)]
        if records and not has_roles:
            if len(records) > 1:
                raise PairmineError(f"it holds the tables {listing(records)}. Save one of them.")
            return map(_as_row, lists[records[0]])
        if len(vectors) == len(lists) < len(document):
            return [document]
        if len(vectors) < len(lists):
            return _by_column(lists)
    return ({"id": key} | _as_row(value) for key, value in document.items())


def _by_column(lists: dict[str, list[Any]]) -> Iterator[Row]:
    """A list of another length than the ids or labels, as of the classes' names, is no column."""
    roles = {name: cells for name, cells in lists.items() if name.lower() in ROLE_KEYS} or lists
    if len(lengths := set(map(len, roles.values()))) > 1:
        raise PairmineError(f"the lists {listing(roles)} differ in length. Give each every row.")
    columns = {name: cells for name, cells in lists.items() if len(cells) in lengths}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _as_row(value: Any) -> Row:
    if isinstance(value, dict):
        return value
    return {"embedding" if isinstance(value, list) else "label": value}


def _opened(row: Row) -> Row:
    """The row with the fields of its envelopes. One whose name is taken keeps its prefix."""
    if ENVELOPES.isdisjoint(row):
        return row
    flat = dict(row)
    for name in filter(ENVELOPES.__contains__, row):
        inner = row[name][0] if isinstance(row[name], list) and len(row[name]) == 1 else row[name]
        if isinstance(inner, dict):
            del flat[name]
            flat |= {f"{name}.{k}" if k in flat else k: v for k, v in _opened(inner).items()}
    return flat
