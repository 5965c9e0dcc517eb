"""Opening files as a `Store`, and importing them as shards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pairmine.errors import PairmineError
from pairmine.outputs import PathLike, check_inputs, kind_of, read_manifest
from pairmine.progress import track
from pairmine.store import readers
from pairmine.store.appending import append_store
from pairmine.store.batches import Batch, streamed
from pairmine.store.checking import Checker
from pairmine.store.columns import Columns
from pairmine.store.gathering import gather
from pairmine.store.readers.folders import Source, find_sources
from pairmine.store.shards import write_store
from pairmine.store.side_table import attach
from pairmine.store.spaces import differences
from pairmine.store.store import Store


def open(
    data: PathLike | Sequence[PathLike],
    *,
    labels: PathLike | None = None,
    embedding_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    skip_invalid: bool = False,
) -> Store:
    """Open a store, or embedding files or folders, without loading them into memory.

    Formats that cannot be mapped are decoded once, into a temporary file if they are large.
    `labels` is a separate file of labels and attributes. With `skip_invalid`, rows that are null,
    all zeros, not finite, of another length or missing from `labels` are left out, not refused.
    """
    columns = Columns(embedding_column, label_column, id_column, split_column)
    paths, side = _paths(data), _paths(labels or [])
    sources = find_sources(paths, ignore=side)
    rows = _joined(readers.read(sources, columns), side, columns, paths, sources)
    rows = _checked(rows, Checker(columns, skip_invalid))
    own = len(sources) == 1 and kind_of(sources[0].path) and embedding_column is None
    store = gather(rows, copy=not own)
    if own:
        digest = read_manifest(sources[0].path, "store")["digest"]
        store = replace(store, path=sources[0].path, known_digest=digest)
    return replace(store, encoder=_encoder(sources), inputs=_inputs(paths + side, sources))


def import_data(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    labels: PathLike | None = None,
    embedding_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    skip_invalid: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> Store:
    """Stream embedding files into a store at `output`. The options are those of `open`.

    With `append`, the rows are added to the store if it exists.
    """
    if append and overwrite:
        raise PairmineError("--append keeps the store and --overwrite replaces it. Choose one.")
    columns = Columns(embedding_column, label_column, id_column, split_column)
    paths, side, target = _paths(data), _paths(labels or []), Path(output)
    earlier = open(target) if append and kind_of(target) else None
    unsplit = "train" if earlier and "split" not in earlier.column_names else None
    sources = find_sources(paths, ignore=side, joining=append, implied=unsplit)
    check_inputs(target, _inputs(paths + side, sources))
    if kind_of(target) == "store" and not (append or overwrite):
        raise PairmineError(f"The store {target} exists already. Pass --append or --overwrite.")
    checker = Checker(columns, skip_invalid, earlier.width if earlier else None)
    rows = _joined(streamed(readers.read(sources, columns)), side, columns, paths, sources)
    rows = _checked(rows, checker)
    if earlier:
        append_store(rows, target, _encoder([Source(target), *sources]))
    else:
        write_store(rows, target, encoder=_encoder(sources), overwrite=overwrite)
    return open(target)


def _paths(data: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(path) for path in ([data] if isinstance(data, str | Path) else data)]


def _inputs(paths: list[Path], sources: list[Source]) -> tuple[Path, ...]:
    return tuple(path.resolve() for path in (*paths, *(source.path for source in sources)))


def _joined(
    batches: Iterator[Batch],
    side: list[Path],
    columns: Columns,
    paths: list[Path],
    sources: list[Source],
) -> Iterator[Batch]:
    # A folder lists test before train, and a file of labels usually does the opposite.
    ordered = len({source.fields.get("split") for source in sources}) <= len(paths)
    return attach(batches, side[0], columns, ordered) if side else batches


def _checked(batches: Iterable[Batch], checker: Checker) -> Iterator[Batch]:
    with track("Reading rows") as advance:
        for batch in checker.check(batches):
            yield batch
            advance(len(batch))


def _encoder(sources: list[Source]) -> dict[str, Any] | None:
    stores = [source.path for source in sources if kind_of(source.path)]
    known = [encoder for path in stores if (encoder := read_manifest(path, "store")["encoder"])]
    if any(differences(encoder, known[0]) for encoder in known):
        raise PairmineError(
            "These stores come from different encoders, so they cannot be joined. "
            "Embed all the images with one model."
        )
    return known[0] if known else None
