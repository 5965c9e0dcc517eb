"""One folder for each class, with or without folders for the splits."""

import re
from pathlib import Path

from pairmine.encode.layouts.listing import Listing, of_files, walk
from pairmine.errors import PairmineError, listing
from pairmine.store.splits import USUAL_NAMES

SPLITS = {word: split for word, split in USUAL_NAMES.items() if split in ("train", "val", "test")}
SPLITS["eval"] = "test"


def split_named_in(name: str) -> str | None:
    """The split that a name such as `Training`, `seg_test` or `val2017` stands for."""
    splits = {SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}
    return splits.pop() if len(splits) == 1 else None


def list_folders(root: Path) -> Listing:
    """CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/, whichever the folders' names say."""
    files = list(walk(root))
    parents = [tuple(file.split("/")[:-1]) for file in files]
    level = _split_level(set(parents))
    if level is None:
        return _listing(root, files, 0)
    splits = [
        split_named_in(parts[level]) or parts[level] if len(parts) > level else None
        for parts in parents
    ]
    return _listing(root, files, 1 - level, split=splits)


def list_classes(root: Path) -> Listing:
    """CLASS/, whatever the folders are called."""
    return _listing(root, list(walk(root)), 0)


def _listing(root: Path, files: list[str], level: int, **columns: list) -> Listing:
    parents = (file.split("/")[:-1] for file in files)
    labels = [parts[level] if len(parts) > level else None for parts in parents]
    return of_files(root, files, (), label=labels, **columns)


def _split_level(parents: set[tuple[str, ...]]) -> int | None:
    tops = {parts[0] for parts in parents if parts}
    seconds = {parts[1] for parts in parents if len(parts) > 1}
    nested = {parts[0] for parts in parents if len(parts) > 1}
    named = {top for top in tops if split_named_in(top)}
    if named != tops and seconds and all(map(split_named_in, seconds)):
        return 1
    # A flat folder called `train` among other names is the vehicle.
    if named and (named == tops or named & nested):
        return 0
    if doubtful := sorted(top for top in tops if SPLITS.get(top.lower(), "train") != "train"):
        raise PairmineError(
            f"The folder {listing(doubtful)} lies among class folders, so it may hold held-out "
            "images. Arrange them as SPLIT/CLASS/, or pass --layout classes if it is a class."
        )
    return None
