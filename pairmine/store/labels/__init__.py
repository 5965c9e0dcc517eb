"""Adding to the rows the labels and attributes that come in a table of their own."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import PairmineError, listing
from pairmine.store.batches import Batch, columns_of
from pairmine.store.columns import Columns, match_column, role_on_one_side
from pairmine.store.labels.keys import INDEX, Form, Key, Lookup, find_keys, is_row_number
from pairmine.store.splits import usual_name
from pairmine.store.values import spelling

log = logging.getLogger("pairmine")

Matched = Iterator[tuple[Batch, pa.Table]]


def attach(
    batches: Iterable[Batch], side: pa.Table, source: object, columns: Columns, ordered: bool = True
) -> Iterator[Batch]:
    """Add the columns of `side` to the rows: by names that both hold, or else by position.

    `source` is what messages call it. `ordered` says that the user can know the rows' order.
    """
    batches = filter(len, batches)
    if (first := next(batches, None)) is None:
        return
    if not len(side):
        raise PairmineError(f"{source} has no rows. Give it one for each embedding.")
    batches, side = chain([first], batches), side.combine_chunks()
    own_id = role_on_one_side(first.table.column_names, "id", columns)
    keys = find_keys(first.table, side, columns)
    lookup = Lookup(side[keys[0].theirs], keys[0].form) if keys else None
    if lookup and not (len(lookup.repeated) and _in_step(first.table, side, keys[0])):
        key, *keys = keys
        # Their column is the data's own again, unless it is the only one that gives an id.
        is_new = key.theirs in (columns.id, role_on_one_side(side.column_names, "id", columns))
        if key.theirs == key.ours or not is_new or (own_id and key.theirs != columns.id):
            side = side.drop_columns(key.theirs)
        matched = _by_name(batches, key, lookup, side, source, key.ours == own_id)
    elif ordered or keys:
        if own_id and not keys:
            log.warning("%s has no id column, so it is joined by position.", source)
        matched = _by_position(batches, side, source)
    else:
        raise PairmineError(
            f"{source} has no ids to join by, and a folder does not say which split comes first, "
            "or which partition. Give both sides ids, or give `pairmine import` the files in the "
            "order of the labels."
        )
    relabel = role_on_one_side(side.column_names, "label", columns) is not None
    if relabel and role_on_one_side(first.table.column_names, "label", columns):
        log.warning("The labels in %s replace the data's own.", source)
    for batch, part in matched:
        if relabel and (own := role_on_one_side(batch.table.column_names, "label", columns)):
            batch = replace(batch, table=batch.table.drop_columns(own))
        yield batch.with_columns(_new_columns(batch.table, part, keys, source, lookup is not None))


def _in_step(ours: pa.Table, theirs: pa.Table, key: Key) -> bool:
    """Names that recur cannot be looked up, but they can vouch for the order."""
    return (
        key.form.of(ours[key.ours]) == key.form.of(theirs[key.theirs][: len(ours)])
        and key.theirs.casefold() != "id"
    )


def _by_position(batches: Iterable[Batch], side: pa.Table, source: object) -> Matched:
    done = 0
    for batch in batches:
        done += len(batch)
        if done <= len(side):
            yield batch, side[done - len(batch) : done]
    if done != len(side):
        raise PairmineError(
            f"There are {done:,} embeddings but {len(side):,} rows in {source}. Give one row for "
            "each, or ids on both sides."
        )


def _by_name(
    batches: Iterable[Batch], key: Key, lookup: Lookup, side: pa.Table, source: object, once: bool
) -> Matched:
    """With `once`, or if names were cut to match, no two of the rows may find the same one."""
    if lookup.keys.null_count:
        raise PairmineError(f"{source} has rows without {key.theirs!r}. Give every row an id.")
    if len(lookup.repeated):
        names = listing(lookup.repeated[:11].to_pylist())
        raise PairmineError(f"{source} has several rows for the ids {names}. Keep one for each.")
    uses = np.zeros(len(lookup.keys), np.int32)
    for batch in batches:
        if key.ours not in batch.table.column_names:
            raise PairmineError(f"Some files lack the column {key.ours!r}. Give every row an id.")
        places = lookup.places(batch.table[key.ours])
        found = places[places >= 0]
        np.add.at(uses, found, 1)
        if (once or key.form != Form()) and len(twice := found[uses[found] > 1]):
            raise PairmineError(
                f"Several rows of the data match {lookup.keys[twice[0]].as_py()!r} in {source}. "
                "Give each row an id or a path of its own, on both sides."
            )
        faults = dict.fromkeys(np.flatnonzero(places < 0).tolist(), f"has no row in {source}")
        yield (
            replace(batch, faults=faults | batch.faults),
            side.take(pa.array(places, mask=places < 0)),
        )
    if len(unused := np.flatnonzero(uses == 0)):
        examples = listing(lookup.keys.take(unused[:6]).to_pylist(), 5)
        log.warning("%d ids in %s have no embedding: %s.", len(unused), source, examples)


def _new_columns(
    ours: pa.Table, theirs: pa.Table, keys: list[Key], source: object, by_name: bool
) -> dict[str, pa.ChunkedArray]:
    """Columns that both sides have must agree, or the rows are not the same rows."""
    new, checks = {}, list(keys)
    for name, column in columns_of(theirs).items():
        own = match_column(ours.column_names, name)
        if own is None:
            new[name] = column
        elif by_name and (INDEX.match(name) or name.casefold() == "id"):
            continue  # the names have outranked these numbers
        elif is_row_number(own, ours[own]) and is_row_number(name, column):
            continue  # each file counts for itself, from 0 or 1
        elif not pa.types.is_nested(column.type) and all(key.theirs != name for key in keys):
            checks.append(Key(own, name, Form()))
    for key in checks:
        a, b = key.form.of(ours[key.ours]), key.form.of(theirs[key.theirs])
        pairs = pa.table([a, b], ["a", "b"]).filter(pc.not_equal(a, b))
        alike = usual_name if spelling(key.ours) == "split" else spelling
        for pair in pairs.group_by(["a", "b"], use_threads=False).aggregate([]).to_pylist():
            if alike(pair["a"]) != alike(pair["b"]):
                raise PairmineError(
                    f"The data has {pair['a']!r} in the column {key.ours!r} where {source} has "
                    f"{pair['b']!r}. To match rows by that column, pass --id-column {key.ours}; "
                    "otherwise rename it on one side."
                )
    return new
