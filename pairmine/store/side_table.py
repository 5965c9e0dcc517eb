"""Labels and attributes that come in a file of their own."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pairmine.errors import PairmineError, listing
from pairmine.store.batches import Batch, columns_of
from pairmine.store.columns import Columns, is_text, match_column, role_column
from pairmine.store.readers.matrices import to_values
from pairmine.store.readers.numpy import map_npy
from pairmine.store.tables import open_text, read_table, reading
from pairmine.store.values import typed

log = logging.getLogger("pairmine")


def attach(
    batches: Iterable[Batch], path: Path, columns: Columns, ordered: bool
) -> Iterator[Batch]:
    """Add the file's columns to the rows: by id if both sides have ids, or else by position.

    `ordered` says that the rows come in an order that the user can be expected to know.
    """
    side = _read(path)
    batches = filter(len, batches)
    if (first := next(batches, None)) is None:
        return
    batches = chain([first], batches)
    ours, theirs = (_role(table, "id", columns) for table in (first.table, side))
    if ours and not theirs:
        theirs = _column_holding(side, first.table[ours])
    if ours and theirs:
        keys = side[theirs]
        side = side if theirs != ours and theirs == columns.id else side.drop_columns(theirs)
        matched = _by_id(batches, ours, keys, side, path)
    elif not ordered and not match_column(side.column_names, "split"):
        raise PairmineError(
            f"{path} has no ids to join by, and a folder does not say which split comes first. "
            "Give `pairmine import` the files in the order of the labels."
        )
    else:
        if ours:
            log.warning("%s has no id column, so it is joined by position.", path)
        matched = _by_position(batches, side, path)
    relabel = _role(side, "label", columns) is not None
    if relabel and _role(first.table, "label", columns):
        log.warning("The labels in %s replace the data's own.", path)
    for batch, part in matched:
        if relabel and (own := _role(batch.table, "label", columns)):
            batch = replace(batch, table=batch.table.drop_columns(own))
        yield batch.with_columns(_new_columns(batch, part, path))


def _read(path: Path) -> pa.Table:
    if not path.suffix and not path.exists():
        raise PairmineError(
            f"--labels takes a file, and {path} does not exist. For a column, use --label-column."
        )
    if path.suffix.lower() not in (".npy", ".txt"):
        return read_table(path).combine_chunks()
    with reading(path):
        if path.suffix.lower() == ".npy":
            return pa.table({"label": _array_of_labels(map_npy(path).values)})
        with open_text(path) as file:
            lines = pa.chunked_array([[line.strip() for line in file if line.strip()]], pa.string())
        spaced = pc.all(pc.match_substring_regex(lines, r"[\s,;]")).as_py()
        if spaced and pc.count_distinct(lines).as_py() == len(lines):
            raise PairmineError(
                f"every line differs and has several fields, as in {lines[0].as_py()!r}. Give one "
                "label on each line, or save a table with a header as .csv."
            )
        saved_by_numpy = pc.all(pc.match_substring_regex(lines, r"^-?\d\.\d{18}e[-+]\d+$")).as_py()
        return pa.table({"label": lines.cast(pa.float64()) if saved_by_numpy else typed(lines)})


def _array_of_labels(array: np.ndarray) -> pa.Array:
    if array.ndim == 2 and array.shape[1] > 1:
        raise PairmineError(
            f"it has shape {array.shape}, but --labels takes one value for each row. If these are "
            "the embeddings, swap the two files; if they are one-hot, save their argmax."
        )
    return to_values(array)


def _role(table: pa.Table, role: str, columns: Columns) -> str | None:
    """A column that the user named need be on one side only."""
    names, given = table.column_names, getattr(columns, role)
    if given and (name := match_column(names, given)):
        return name
    return None if given and role != "id" else role_column(names, role, Columns())


def _column_holding(side: pa.Table, ids: pa.ChunkedArray) -> str | None:
    """The column that has these ids under another name. Numbers could match by chance."""
    if not is_text(ids.type):
        return None
    some = _as_keys(ids[:100])
    for name, column in columns_of(side).items():
        if is_text(column.type) and pc.any(pc.is_in(_as_keys(column), some)).as_py():
            return name
    return None


def _by_position(
    batches: Iterable[Batch], side: pa.Table, path: Path
) -> Iterator[tuple[Batch, pa.Table]]:
    done = 0
    for batch in batches:
        done += len(batch)
        if done <= len(side):
            yield batch, side[done - len(batch) : done]
    if done != len(side):
        raise PairmineError(
            f"There are {done:,} embeddings but {len(side):,} rows in {path}. Give one row for "
            "each, under a header in a .csv and with none in a .txt, or ids on both sides."
        )


def _by_id(
    batches: Iterable[Batch], name: str, ids: pa.ChunkedArray, side: pa.Table, path: Path
) -> Iterator[tuple[Batch, pa.Table]]:
    # Arrow's joins would build their hash table again for every batch.
    keys = _as_keys(ids).combine_chunks()
    if keys.null_count or not len(keys):
        raise PairmineError(f"{path} has rows without an id, or no rows. Give every row an id.")
    hashes = _hashes(keys)
    order = np.argsort(hashes)
    hashes = hashes[order]
    if len(twice := order[1:][hashes[1:] == hashes[:-1]]):
        repeated = listing(keys.take(twice[:11]).unique().to_pylist())
        raise PairmineError(f"{path} has several rows for the ids {repeated}. Keep one for each.")
    used = np.zeros(len(keys), bool)
    for batch in batches:
        if name not in batch.table.column_names:
            raise PairmineError(f"Some files lack the column {name!r}. Give every row an id.")
        wanted = _as_keys(batch.table[name])
        places = order[np.searchsorted(hashes, _hashes(wanted)).clip(max=len(keys) - 1)]
        missing = ~pc.equal(wanted, keys.take(places)).fill_null(False).to_numpy()
        used[places[~missing]] = True
        faults = dict.fromkeys(np.flatnonzero(missing).tolist(), f"has no row in {path}")
        yield (
            replace(batch, faults=faults | batch.faults),
            side.take(pa.array(places, mask=missing)),
        )
    if len(unused := np.flatnonzero(~used)):
        examples = listing(keys.take(unused[:6]).to_pylist(), 5)
        log.warning("%d ids in %s have no embedding: %s.", len(unused), path, examples)


def _as_keys(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text, so that 7 matches "7", with forward slashes, so that paths saved on Windows match."""
    try:
        return pc.replace_substring(ids.cast(pa.large_string()), "\\", "/")
    except pa.ArrowException as error:
        raise PairmineError(f"Ids of {ids.type} cannot be joined. Use integers or text.") from error


def _hashes(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    data = keys.fill_null("").cast(pa.large_binary())
    step = 1 << 16
    pieces = (data[start : start + step].to_pylist() for start in range(0, len(data), step))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, chain.from_iterable(pieces)), np.uint64)


def _new_columns(batch: Batch, part: pa.Table, path: Path) -> dict[str, pa.ChunkedArray]:
    """Columns that both sides have must agree, or the rows are not the same rows."""
    new = {}
    for name, column in columns_of(part).items():
        own = match_column(batch.table.column_names, name)
        if own is None:
            new[name] = column
        elif not pa.types.is_nested(column.type):
            ours, theirs = _as_keys(batch.table[own]), _as_keys(column)
            if (row := pc.index(pc.not_equal(ours, theirs), True).as_py()) >= 0:
                raise PairmineError(
                    f"The data has {ours[row].as_py()!r} in the column {own!r} where {path} has "
                    f"{theirs[row].as_py()!r}. To match rows by that column, pass "
                    f"--id-column {own}; otherwise rename it on one side."
                )
    return new
