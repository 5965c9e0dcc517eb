"""Opening files as a `Store`, and importing them as shards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from pairmine.errors import PairmineError
from pairmine.runtime.files.paths import Address, Location, locate
from pairmine.runtime.manifests import kind_of, read_manifest
from pairmine.runtime.outputs import check_inputs, lock_path
from pairmine.runtime.progress import track
from pairmine.store.appending import append_store, marked
from pairmine.store.batches import Batch, streamed
from pairmine.store.checking import Checker
from pairmine.store.columns import Columns
from pairmine.store.gathering import gather, require_unique_ids
from pairmine.store.inputs import find_inputs
from pairmine.store.sharded import Sharded
from pairmine.store.shards import write_store
from pairmine.store.spaces import differences
from pairmine.store.store import Store
from pairmine.store.vectors import Vectors


def open(
    data: Address | Sequence[Address],
    *,
    labels: Address | None = None,
    embedding_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    encoding: str | None = None,
    skip_invalid: bool = False,
) -> Store:
    """Open a store, or embedding files or folders, without loading them into memory.

    Formats that cannot be mapped are decoded once, into a temporary file if they are large.
    `labels` is a separate file of labels and attributes, and `encoding` is that file's, or else the
    data's. With `skip_invalid`, rows that are null, all zeros, not finite, of another length or
    missing from `labels` are left out, not refused.
    """
    columns = Columns(embedding_column, label_column, id_column, split_column, encoding)
    checker = Checker(columns, skip_invalid)
    with find_inputs(data, labels) as found:
        if found.store is None or embedding_column is not None:
            store = gather(_checked(found.joined(found.read(columns), columns), checker))
            if found.store is None:
                require_unique_ids(store)
        else:
            shards = Sharded.open(found.store)
            store = gather(_checked(found.joined(shards.unread, columns), checker), copy=False)
            vectors, digest = Vectors(shards.chunks(), store.rows), shards.manifest["digest"]
            store = replace(store, vectors=vectors, path=found.store, known_digest=digest)
        return replace(store, encoder=_encoder(found.stores), inputs=found.inputs)


def import_data(
    data: Address | Sequence[Address],
    output: Address,
    *,
    labels: Address | None = None,
    embedding_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    encoding: str | None = None,
    skip_invalid: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> Store:
    """Stream embedding files into a store at `output`. The options are those of `open`.

    With `append`, the rows are added to the store if it exists.
    """
    if append and overwrite:
        raise PairmineError("--append keeps the store and --overwrite replaces it. Choose one.")
    columns = Columns(embedding_column, label_column, id_column, split_column, encoding)
    target = locate(output)
    with lock_path(target) as lock:
        earlier = open(target) if append and kind_of(target) else None
        unsplit = "train" if earlier and "split" not in earlier.column_names else None
        with find_inputs(data, labels, joining=append, implied=unsplit) as found:
            check_inputs(target, found.inputs)
            if kind_of(target) == "store" and not (append or overwrite):
                raise PairmineError(
                    f"The store {target} exists already. Pass --append or --overwrite."
                )
            checker = Checker(columns, skip_invalid, earlier.width if earlier else None)
            marks: list[str] = []
            batches = chain.from_iterable(marked(streamed(p), marks) for p in found.parts(columns))
            rows = _checked(found.joined(batches, columns), checker)
            if earlier:
                append_store(rows, lock, _encoder([target, *found.stores]), marks)
            else:
                write_store(
                    rows, lock, encoder=_encoder(found.stores), overwrite=overwrite, files=marks
                )
        return open(target)


def _checked(batches: Iterable[Batch], checker: Checker) -> Iterator[Batch]:
    with track("Reading rows") as advance:
        for batch in checker.check(batches):
            yield batch
            advance(len(batch))


def _encoder(stores: list[Location]) -> dict[str, Any] | None:
    known = [encoder for path in stores if (encoder := read_manifest(path, "store")["encoder"])]
    if any(differences(encoder, known[0]) for encoder in known):
        raise PairmineError(
            "These stores come from different encoders, so they cannot be joined. "
            "Embed all the images with one model."
        )
    return known[0] if known else None
