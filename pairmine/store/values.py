"""When two values are one, and when a value is none. Labels, groups and splits share both rules."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import PairmineError, listing

log = logging.getLogger("pairmine")

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# 7 as pandas, np.savetxt and R write it. 007 and 7e3 may be codes, so they stay as typed.
WHOLE = r"[-+]?((0|[1-9]\d{0,17})(\.0+)?|\d(\.\d+)?[eE]\+\d\d)"
# What pandas, Hive and spreadsheets put where there is no value.
BLANKS = ("", "<na>", r"\n", "#n/a", "#div/0!", "#ref!", "#value!", "#name?", "#num!")
# Among words these may be words: NA is also North America, and None an answer.
NOT_NUMBERS = ("na", "n/a", "nan", "null", "none", "?", "-", ".")
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
ALPHABET = 10  # with this many letters in both cases, the case is what tells the classes apart

Keys = Callable[[Sequence[Any]], Sequence[str | None]]


def spelling(value: Any) -> str:
    """What is left of a value without its letter case, padding, full stop or number format."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).translate(INVISIBLE).split())
    text = re.sub(r"(?<=\w)\.$", "", text).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(WHOLE, text):
        if "e" not in text.lower():
            return str(int(text.partition(".")[0]))
        if float(text).is_integer():
            return str(int(float(text)))
    return text.casefold()


def spellings(values: Sequence[Any]) -> list[str | None]:
    """The spelling of each of a column's distinct values, or None if it stands for no value."""
    keys = [spelling(value) for value in values]
    letters = {str(value).strip() for value, key in zip(values, keys, strict=True) if len(key) == 1}
    if sum(letter.islower() and letter.upper() in letters for letter in letters) >= ALPHABET:
        keys = [str(v).strip() if len(k) == 1 else k for v, k in zip(values, keys, strict=True)]
    missing = _missing(set(keys))
    return [None if k in missing or v != v else k for v, k in zip(values, keys, strict=True)]


def _missing(keys: set[str]) -> set[str]:
    known = keys.difference(BLANKS, NOT_NUMBERS)
    if not known or not all(re.fullmatch(rf"(?!0\d){NUMBER}|true|false", key) for key in known):
        return set(BLANKS)
    # Beside 0, 1, ... it is the usual mark of an unlabelled row, but beside 1 alone it is a class.
    counted = known - {"-1"}
    is_mark = len(counted) > 1 and all(map(str.isdigit, counted))
    return {*BLANKS, *NOT_NUMBERS, *["-1"] * is_mark}


def tidy(column: pa.ChunkedArray, name: str = "", keys: Keys = spellings) -> pa.ChunkedArray:
    """Each value under its commonest spelling, and null where there is none.

    With the column's `name`, the changes are logged.
    """
    column = plain(column)
    if column.null_count == len(column):
        return column
    if pa.types.is_floating(column.type) and pc.any(pc.greater(column, pc.floor(column))).as_py():
        return pc.if_else(pc.is_nan(column), None, column)  # measurements have no spellings
    distinct, counts = pc.value_counts(column.drop_null()).flatten()
    values, counts = distinct.to_pylist(), counts.to_pylist()
    alike = defaultdict(list)
    for place, key in enumerate(keys(values)):
        alike[key].append(place)
    missing = alike.pop(None, [])
    merged = [places for places in alike.values() if len(places) > 1]
    if not missing and not merged:
        return column
    targets: list[int | None] = [None] * len(values)
    for places in alike.values():
        texts = {place: str(values[place]) for place in places}
        best = min(places, key=lambda p: (texts[p] != texts[p].strip(), -counts[p], texts[p]))
        for place in places:
            targets[place] = best
    merges = [[values[place] for place in places] for places in merged]
    if name:
        _report(name, merges, {values[place]: counts[place] for place in missing})
    return distinct.take(pa.array(targets, pa.int64())).take(pc.index_in(column, distinct))


def _report(name: str, merges: list[list[Any]], missing: dict[Any, int]) -> None:
    if merges:
        log.warning("In the column %r, these count as one value each: %s.", name, listing(merges))
    if marks := {v: n for v, n in missing.items() if v == v and str(v).strip()}:
        log.warning(
            "In the column %r, %s rows hold %s, which marks a missing value. If it is a value, "
            "give it another name.",
            name,
            f"{sum(marks.values()):,}",
            listing(marks),
        )


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a type that Arrow can sort and count."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise PairmineError(
            f"A column of {column.type} cannot sort rows into groups. Name another."
        )
    wider = {pa.string_view(): pa.large_string(), pa.float16(): pa.float32()}
    return column.cast(wider.get(column.type, column.type))


def places_among(values: Iterable[Any], known: Sequence[Any]) -> list[int | None]:
    """Where each value is in `known`, as it is typed or else as it is spelled."""
    exact = {value: place for place, value in enumerate(known)}
    spelled = {key: place for place, key in enumerate(spellings(known))}
    return [exact.get(value, spelled.get(spelling(value))) for value in values]


def without_marks(cells: Any) -> Any:
    """Cells that should be numbers, with null for whatever stands for a missing one."""
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(BLANKS + NOT_NUMBERS)), None, cells)


def typed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of cells, as integers if they all are whole numbers or missing. "" is null."""
    text = pc.if_else(pc.equal(text, ""), None, text)
    if text.null_count == len(text):
        return pa.chunked_array([pa.nulls(len(text))])
    numbers = without_marks(text)
    if not pc.all(pc.match_substring_regex(numbers, f"^{WHOLE}$")).as_py():
        return text
    if pc.any(pc.match_substring(numbers, "e", ignore_case=True)).as_py():
        try:
            return numbers.cast(pa.float64()).cast(pa.int64())
        except pa.ArrowInvalid:  # a fraction
            return text
    return pc.replace_substring_regex(numbers, r"^\+|\.0+$", "").cast(pa.int64())
