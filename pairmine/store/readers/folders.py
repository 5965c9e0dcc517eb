"""Finding what to read under the paths given, and what their names say about the rows."""

import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from pairmine.errors import PairmineError, listing
from pairmine.manifests import kind_of, read_manifest
from pairmine.store.readers.formats import find_reader
from pairmine.store.splits import splits_of
from pairmine.store.tables import reading

log = logging.getLogger("pairmine")


@dataclass
class Source:
    """A file or folder that one reader reads, and columns whose value holds for all its rows."""

    path: Path
    fields: dict[str, str | int | None] = field(default_factory=dict)


def find_sources(
    paths: Sequence[Path],
    *,
    ignore: Sequence[Path] = (),
    joining: bool = False,
    implied: str | None = None,
) -> list[Source]:
    """The sources in order. Those named after different splits get a `split` field.

    When `joining` other rows, one split's name is enough, unless it is the `implied` one.
    """
    if not paths:
        raise PairmineError("No data was given. Name a file or a folder.")
    ignored = {path.resolve() for path in ignore}
    sources = [source for path in paths for source in _sources_in(path, ignored)]
    places = [_absolute(source.path) for source in sources]
    if len(set(places)) < len(places):
        raise PairmineError(f"{listing(map(str, paths))} name the same rows twice. Remove one.")
    root = os.path.commonpath([_absolute(path).parent for path in paths] if joining else places)
    splits = splits_of([place.relative_to(root) for place in places])
    if len(set(splits)) > 1 or (joining and splits[0] != implied):
        for source, split in zip(sources, splits, strict=True):
            if split:
                source.fields.setdefault("split", split)
    return sources


def natural_key(path: Path) -> list[int | str]:
    """Sorts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _absolute(path: Path) -> Path:
    """Links are not followed, since it is the link's name that tells the split."""
    return Path(os.path.normpath(path.absolute()))


def _sources_in(path: Path, ignored: set[Path]) -> list[Source]:
    if kind_of(path):
        read_manifest(path, "store")  # refuses a model or a pair set by name
    if not path.is_dir() or find_reader(path):
        return [Source(path)]
    found = [source for source in _walk(path, {}) if source.path.resolve() not in ignored]
    files = [source for source in found if not kind_of(source.path)]
    if files and len(files) < len(found):
        stores = [str(source.path) for source in found if source not in files]
        log.warning("Read the files in %s, but not the stores %s.", path, listing(stores))
    formats = {
        source.path.suffix.lower() if source.path.is_file() else "folder" for source in files
    }
    if len(formats) > 1:
        raise PairmineError(
            f"{path} mixes {listing(sorted(formats))}. Name the files to read, and give a file "
            "of labels with --labels."
        )
    return files or found or [Source(path)]


def _walk(folder: Path, fields: dict[str, str | int | None]) -> Iterator[Source]:
    described = folder / "dataset_dict.json"
    if described.is_file():
        with reading(described):
            names = json.loads(described.read_bytes()).get("splits", [])
        yield from (Source(folder / name, fields | {"split": name}) for name in names)
        return
    for entry in sorted(folder.glob("[!._]*"), key=natural_key):
        if entry.is_dir() and not find_reader(entry):
            yield from _walk(entry, fields | _partition(entry.name))
        elif find_reader(entry) and kind_of(entry) in (None, "store"):
            yield Source(entry, dict(fields))


def _partition(name: str) -> dict[str, str | int | None]:
    """The column that a partitioned Parquet dataset keeps in a folder's name, as `label=cat`."""
    key, equals, value = map(unquote, name.partition("="))
    if not equals:
        return {}
    if value == "__HIVE_DEFAULT_PARTITION__":
        return {key: None}
    return {key: int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else value}
