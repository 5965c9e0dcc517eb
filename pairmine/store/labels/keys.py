"""The one rule for joining: two tables are matched by the names that both hold, in any column."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import PairmineError, listing
from pairmine.store.batches import columns_of
from pairmine.store.columns import Columns, is_text, role_on_one_side
from pairmine.store.ids import as_keys, hashes, repeated
from pairmine.store.splits import split_in
from pairmine.store.tables.headerless import counts_rows
from pairmine.store.values import typed

SAMPLE = 2048
FEWEST = 8  # fewer numbers than this are often the same by chance
EXTENSION = r"\.[A-Za-z][A-Za-z0-9]{1,4}$"
NAMED_LIKE_A_KEY = re.compile(r"(?i)(id|idx|index|key|name|file|image)s?$|^__index")
INDEX = re.compile(r"index$|__index_level")


@dataclass(frozen=True)
class Form:
    """How much of a path is compared: its last `parts`, or all for 0, and perhaps its extension.

    A `loose` form also ignores letter case, and the zeros that pad a number.
    """

    parts: int = 0
    extension: bool = True
    loose: bool = False

    def of(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        keys = as_keys(column)
        if self.parts:
            keys = pc.replace_substring_regex(
                keys, rf"^.*/((?:[^/]*/){{{self.parts - 1}}}[^/]*)$", r"\1"
            )
        if self.loose:
            keys = pc.replace_substring_regex(pc.utf8_lower(keys), r"^0+(\d)", r"\1")
        return keys if self.extension else pc.replace_substring_regex(keys, EXTENSION, "")


FORMS = [Form(parts, extension) for parts in (0, 4, 3, 2, 1) for extension in (True, False)]
FORMS.append(Form(1, extension=False, loose=True))


@dataclass(frozen=True)
class Key:
    """A column of each table, whose values name the same rows when they are cut to `form`."""

    ours: str
    theirs: str
    form: Form


class Lookup:
    """Finds names in a column. Arrow's joins would build their hash table again for every batch."""

    def __init__(self, column: pa.ChunkedArray, form: Form) -> None:
        self.form, self.keys = form, form.of(column).combine_chunks()
        numbers = hashes(self.keys)
        self._order = np.argsort(numbers)
        self._hashes = numbers[self._order]

    @cached_property
    def repeated(self) -> pa.Array:
        twice = self._order[1:][self._hashes[1:] == self._hashes[:-1]]
        return self.keys.take(twice).drop_null().unique()

    def places(self, names: pa.ChunkedArray) -> np.ndarray:
        """The row of each name, or -1."""
        wanted = self.form.of(names)
        near = np.searchsorted(self._hashes, hashes(wanted)).clip(max=len(self.keys) - 1)
        found = pc.equal(wanted, self.keys.take(self._order[near])).fill_null(False).to_numpy()
        return np.where(found, self._order[near], -1)


def find_keys(ours: pa.Table, theirs: pa.Table, columns: Columns) -> list[Key]:
    """The columns to join by, then any that must agree with them. `ours` may be the first rows."""
    ours = ours[:SAMPLE]
    ids = [role_on_one_side(table.column_names, "id", columns) for table in (ours, theirs)]
    left, right = (list(_naming(table, columns)) for table in (ours, theirs))
    shared = []
    for a, b in product(left, right):
        if [a, b] == ids or is_row_number(a, ours[a]) or is_row_number(b, theirs[b]):
            continue
        form, hits = best_form(ours[a], theirs[b])
        # A few texts may be shared by chance, but not a few ids or files.
        is_sure = not _is_number(ours[a]) and (a == ids[0] or _names_files(ours[a]))
        if 2 * hits > len(ours) or (hits and is_sure):
            is_name = not (_is_number(ours[a]) and _is_number(theirs[b]))
            shared.append(((is_name, hits, -FORMS.index(form), a == ids[0]), Key(a, b, form)))
    keys = [max(shared, key=lambda each: each[0])[1]] if shared else []
    if ids[0] and ids[1]:
        form, hits = best_form(ours[ids[0]], theirs[ids[1]])
        by_names = [
            k for k in keys if _names_files(ours[k.ours]) and _names_files(theirs[k.theirs])
        ]
        only_count = counts_rows(ours[ids[0]]) and counts_rows(theirs[ids[1]])
        if (hits and not (only_count and by_names)) or not keys or columns.id:
            return [Key(ids[0], ids[1], form), *by_names]
    if not keys:
        _refuse_other_files(ours.select(left), theirs.select(right))
        _refuse_same_numbers(ours, theirs)
    return keys


def best_form(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> tuple[Form, int]:
    """The fullest form in which the most of `ours` are among `theirs`, and how many are."""
    hits = _hits(ours, theirs, Form())
    if hits == len(ours) or (_is_number(ours) and _is_number(theirs)):
        return Form(), hits
    theirs = theirs.filter(pc.is_in(FORMS[-1].of(theirs), FORMS[-1].of(ours)))
    # Where both name a split, train/1.jpg is not test/1.jpg.
    splits = [
        {split_in(str(n).rpartition("/")[0]) for n in as_keys(c[:SAMPLE]).to_pylist()}
        for c in (ours, theirs)
    ]
    if None not in splits[0] | splits[1] and splits[0].isdisjoint(splits[1]):
        return Form(), hits
    counts = {form: _hits(ours, theirs, form) for form in FORMS}
    # Nor is a form any use if it makes one name of two.
    distinct = len(as_keys(ours).unique())
    usable = [form for form in FORMS if len(form.of(ours).unique()) == distinct]
    form = max(usable if any(map(counts.get, usable)) else FORMS, key=counts.__getitem__)
    return form, counts[form]


def _hits(ours: pa.ChunkedArray, theirs: pa.ChunkedArray, form: Form) -> int:
    wanted, held = form.of(ours).drop_null(), form.of(theirs)
    return pc.sum(pc.is_in(wanted, held.filter(pc.is_in(held, wanted))), min_count=0).as_py()


def _naming(table: pa.Table, columns: Columns) -> Iterator[str]:
    """The columns that could name the rows. Numbers match by chance, so their name counts."""
    roles = [role_on_one_side(table.column_names, role, columns) for role in ("label", "split")]
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if name in roles:
            continue
        if (
            is_text(kind)
            or _is_utf8(column)
            or (pa.types.is_integer(kind) and NAMED_LIKE_A_KEY.search(name))
        ):
            some = as_keys(column[:SAMPLE])
            if 2 * len(some.unique()) > len(some) or _names_files(column):
                yield name


def is_row_number(name: str, column: pa.ChunkedArray) -> bool:
    """Whether this is an index of pandas or R that only counts the rows."""
    return bool(INDEX.match(name)) and counts_rows(typed(as_keys(column[:SAMPLE])))


def _is_number(column: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(column.type)


def _is_utf8(column: pa.ChunkedArray) -> bool:
    """Whether these are bytes that hold text, as TensorFlow and HDF5 hand out names."""
    if column.type not in (pa.binary(), pa.large_binary()):
        return False
    try:
        column[:SAMPLE].cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _refuse_same_numbers(ours: pa.Table, theirs: pa.Table) -> None:
    """Columns of any name that hold the same numbers in another order may be ids, or ranks."""
    left, right = (
        {n: c for n, c in columns_of(table).items() if _is_number(c) and not INDEX.match(n)}
        for table in (ours, theirs)
    )
    for (a, some), (b, every) in product(left.items(), right.items()):
        if a == b or not len(some) == len(some.unique()) >= FEWEST or len(repeated(every)):
            continue
        is_in_step = some.to_pylist() == every[: len(some)].to_pylist()
        if not is_in_step and _hits(some, every, Form()) == len(some):
            raise PairmineError(
                f"The data's column {a!r} and the labels' column {b!r} hold the same numbers in "
                "another order. Call both `id` to join by them, or remove one to join by position."
            )


def _names_files(column: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.match_substring_regex(as_keys(column[:SAMPLE]), EXTENSION)).as_py())


def _refuse_other_files(ours: pa.Table, theirs: pa.Table) -> None:
    files = [
        [
            column[0].as_py()
            for column in table.columns
            if _names_files(column) and not len(repeated(column[:SAMPLE]))
        ]
        for table in (ours, theirs)
    ]
    if all(files):
        raise PairmineError(
            f"The data names files such as {listing(files[0])}, and the labels name others, such "
            f"as {listing(files[1])}. Give the labels of these files, or remove that column to "
            "join by position."
        )
