"""Ids as keys: comparing them, and making sure that each names one row."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pairmine.errors import PairmineError, listing
from pairmine.store.values import typed

STEP = 1 << 16


def as_keys(ids: pa.ChunkedArray, normalize: bool = True) -> pa.ChunkedArray:
    """Text, so that 7 matches "7", with forward slashes, so that paths saved on Windows match."""
    try:
        text = pc.utf8_trim_whitespace(ids.cast(pa.large_string()))
    except pa.ArrowException as error:
        raise PairmineError(f"Ids of {ids.type} cannot be joined. Use integers or text.") from error
    text = pc.replace_substring(text, "\\", "/")
    return pc.utf8_normalize(text, "NFC") if normalize else text  # macOS splits off accents


def hashes(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    data = keys.cast(pa.large_binary()).fill_null(b"")
    pieces = (data[start : start + STEP].to_pylist() for start in range(0, len(data), STEP))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, chain.from_iterable(pieces)), np.uint64)


def repeated(ids: pa.ChunkedArray) -> pa.Array:
    """The ids that occur more than once. It takes 8 bytes a row, however long they are."""
    ids = ids.drop_null().cast(getattr(ids.type, "storage_type", ids.type))  # as of a UUID
    if pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type):
        numbers = hashes(ids)
    elif pa.types.is_integer(ids.type):
        numbers = ids.to_numpy()
    else:
        numbers = np.zeros(len(ids))  # all are suspects
    ordered = np.sort(numbers)
    suspects = ids.filter(np.isin(numbers, ordered[1:][ordered[1:] == ordered[:-1]]))
    values, counts = pc.value_counts(suspects).flatten()
    return values.filter(pc.greater(counts, 1))


def require_unique(table: pa.Table) -> None:
    """Refuse an id that names two rows, unless each split is numbered afresh."""
    if "id" not in table.column_names or not len(twice := repeated(table["id"])):
        return
    if "split" not in table.column_names or not _numbered_by_split(table):
        raise PairmineError(
            f"{len(twice):,} ids occur more than once: {listing(twice[:6].to_pylist(), 5)}. "
            "Remove the repeated rows. If the column is not meant to tell rows apart, name "
            "another with --id-column, or pass --id-column none."
        )


def _numbered_by_split(table: pa.Table) -> bool:
    numbers = typed(as_keys(table["id"]))
    if not pa.types.is_integer(numbers.type):
        return False
    groups = pa.table({"id": numbers, "split": table["split"]}).group_by("split")
    _, firsts, counts, distinct = groups.aggregate(
        [("id", "min"), ("id", "count"), ("id", "count_distinct")]
    ).columns
    return counts == distinct and set(firsts.to_pylist()) in ({0}, {1})
