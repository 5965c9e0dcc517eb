"""What the paths of a call stand for: local files and folders, or one of pairmine's stores."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from pairmine.runtime.commit import whole_version
from pairmine.runtime.files.mapping import local_copy
from pairmine.runtime.files.paths import Address, Location, locate, locate_all
from pairmine.runtime.manifests import kind_of
from pairmine.store import readers
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns, match_column
from pairmine.store.label_files import read_labels
from pairmine.store.readers.folders import find_sources
from pairmine.store.readers.source import Source
from pairmine.store.sharded import read_shards
from pairmine.store.side_table import attach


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
