"""Opening files as a `Store`, and importing them as shards."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from pairmine.errors import PairmineError
from pairmine.runtime.commit import whole_version
from pairmine.runtime.files.mapping import local_copy
from pairmine.runtime.files.paths import Address, Location, locate, locate_all
from pairmine.runtime.manifests import kind_of, read_manifest
from pairmine.runtime.outputs import check_inputs, lock_path
from pairmine.runtime.progress import track
from pairmine.store import readers
from pairmine.store.batches import Batch, streamed
from pairmine.store.checking import Checker
from pairmine.store.columns import Columns, match_column
from pairmine.store.concat import concatenate, require_unique_ids
from pairmine.store.labels import attach
from pairmine.store.labels.files import read_labels
from pairmine.store.readers import Source
from pairmine.store.readers.folders import find_sources
from pairmine.store.shards.read import Shards, read_shards
from pairmine.store.shards.write import append_store, marked, write_store
from pairmine.store.store import Store, differences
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
            store = concatenate(_checked(found.joined(found.read(columns), columns), checker))
            if found.store is None:
                require_unique_ids(store)
        else:
            shards = Shards.open(found.store)
            store = concatenate(_checked(found.joined(shards.unread, columns), checker), copy=False)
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


@dataclass(frozen=True)
class Inputs:
    given: list[Location]
    sources: list[Source]  # empty for a single store on S3, which is read where it lies
    labels: Path | None
    inputs: tuple[Location, ...]  # all that no output may replace

    @property
    def stores(self) -> list[Location]:
        found: list[Location] = [source.path for source in self.sources if kind_of(source.path)]
        return found if self.sources else self.given

    @property
    def store(self) -> Location | None:
        """The store, if that is all there is."""
        alone = len(self.sources) <= 1 and not any(source.fields for source in self.sources)
        return next(iter(self.stores), None) if alone else None

    def parts(self, columns: Columns) -> Iterator[Iterator[Batch]]:
        """The rows of each file."""
        if not self.sources:
            yield read_shards(self.given[0], columns)
        if self.labels is not None:
            columns = replace(columns, encoding=None)  # it is the labels' then
        yield from (_read(source, columns) for source in self.sources)

    def read(self, columns: Columns) -> Iterator[Batch]:
        return chain.from_iterable(self.parts(columns))

    def joined(self, batches: Iterable[Batch], columns: Columns) -> Iterable[Batch]:
        """The rows with their labels, if those are in a file of their own."""
        if self.labels is None:
            return batches
        side = read_labels(self.labels, columns, lambda: _count(self.read(columns)))
        # A folder lists test before train, and a file of labels usually does the opposite.
        splits = {source.fields.get("split") for source in self.sources}
        ordered = len(splits) <= len(self.given) or bool(match_column(side.column_names, "split"))
        for sources in (self.sources, find_sources([self.labels])):
            ordered &= len(sources) == 1 or all(source.ordered for source in sources)
        return attach(batches, side, self.labels, columns, ordered)


def _read(source: Source, columns: Columns) -> Iterator[Batch]:
    batches = readers.read(source, columns)
    for path, name in source.sides.items():
        side = read_labels(path, columns, lambda: _count(readers.read(source, columns)), name)
        batches = attach(batches, side, path, columns)
    return batches


def _count(batches: Iterable[Batch]) -> int:
    return sum(map(len, batches))


@contextmanager
def find_inputs(
    data: Address | Sequence[Address], labels: Address | None, **options: Any
) -> Iterator[Inputs]:
    """Other files on S3 are downloaded for the length of the block. See `find_sources`."""
    given = [whole_version(path) for path in locate_all(data)]
    side = [] if labels is None else [locate(labels)]
    with ExitStack() as stack:
        scratch = Path()
        if not all(isinstance(path, Path) for path in given + side):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pairmine-")))
        ignore = [local_copy(path, scratch) for path in side]
        if len(given) == 1 and not isinstance(given[0], Path) and kind_of(given[0]):
            sources = []
        else:
            paths = [local_copy(path, scratch) for path in given]
            sources = find_sources(paths, ignore=ignore, **options)
        read = (*given, *side, *(p for source in sources for p in (source.path, *source.sides)))
        yield Inputs(given, sources, next(iter(ignore), None), tuple(p.resolve() for p in read))
