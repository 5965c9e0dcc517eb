"""One folder for each class, with or without folders for the splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

import pyarrow as pa

from pairmine.encode.layouts.listing import Listing, fields_of, of_files, table_of, walk
from pairmine.errors import PairmineError, listing
from pairmine.store.batches import columns_of
from pairmine.store.splits import USUAL_NAMES, split_in, splits_of

Parents = tuple[str, ...]
SPLITS = {"train": "train", "val": "val", "test": "test", "eval": "test"}
WRAPPERS = ("images", "image", "imgs", "img", "jpegimages", "jpg", "png", "data")
SHARD = re.compile(r"\d{5,}")


def split_named_in(name: str) -> str | None:
    """The split that a name such as `Training`, `seg_test` or `val2017` stands for."""
    return SPLITS.get(split_in(name) or "")


def image_splits(paths: Sequence[PurePath]) -> list[str | None]:
    """As for embeddings, but `eval` is the test split if there is no other."""
    splits = splits_of(paths)
    has_test = any(split_in(split or "") == "test" for split in set(splits))
    return ["test" if split == "eval" and not has_test else split for split in splits]


def list_folders(root: Path) -> Listing:
    """CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/, whichever the folders' names say."""
    files = list(walk(root))
    found = [tuple(file.split("/")[:-1]) for file in files]
    telling = _without_wrappers(set(found))
    parents = [telling[parts] for parts in found]
    columns, level = {}, _split_level(set(parents))
    if level is not None:
        names = sorted({parts[level] for parts in parents if len(parts) > level})
        splits = dict(zip(names, image_splits([*map(PurePath, names)]), strict=True))
        places = (parts[level] if len(parts) > level else "" for parts in parents)
        columns["split"] = [splits.get(name) or name or None for name in places]
        parents = [parts[:level] + parts[level + 1 :] for parts in parents]
    # img2dataset numbers its folders, and describes each image in a file beside it.
    if all(SHARD.fullmatch(parts[0]) for parts in set(parents) if parts):
        described = _described(root, files)
        if "label" in described.column_names or {"key", "url"} <= {*described.column_names}:
            table = of_files(root, files, (), **columns).table
            return Listing(pa.table(columns_of(described) | columns_of(table)))
    _refuse_two_levels(set(parents))
    return of_files(root, files, (), label=[next(iter(p), None) for p in parents], **columns)


def list_classes(root: Path) -> Listing:
    """CLASS/, whatever the folders are called."""
    files = list(walk(root))
    return of_files(root, files, (), label=[f.split("/")[0] if "/" in f else None for f in files])


def _described(root: Path, files: list[str]) -> pa.Table:
    notes = ((root / file).with_suffix(".json") for file in files)
    return table_of(
        [fields_of(note.read_bytes(), note) if note.is_file() else {} for note in notes]
    )


def _without_wrappers(parents: set[Parents]) -> dict[Parents, Parents]:
    """Leave out each folder that is alone in another and adds nothing, as in `train/train/` or
    `cat/images/`. Beside other folders, `train/train/` holds the vehicles.
    """
    children = defaultdict(set)
    for parts in parents:
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)

    def is_wrapper(above: Parents, name: str) -> bool:
        outer = above[-1] if above else ""
        repeats = (split_in(name) or name.casefold()) == (split_in(outer) or outer.casefold())
        return len(children[above]) == 1 and (repeats or name.casefold() in WRAPPERS)

    return {
        parts: tuple(
            name for depth, name in enumerate(parts) if not is_wrapper(parts[:depth], name)
        )
        for parts in parents
    }


def _refuse_two_levels(parents: set[Parents]) -> None:
    """If the same folders recur inside all the others, either level could be the classes."""
    tops = {parts[0] for parts in parents if parts}
    inner = Counter(name for _, name in {parts[:2] for parts in parents if len(parts) > 1})
    shared = sorted(name for name, count in inner.items() if count == len(tops))
    if len(tops) > 1 and len(shared) > max(1, len(inner) / 2):
        raise PairmineError(
            f"Each of the folders {listing(sorted(tops), 3)} holds {listing(shared, 3)}. Pass "
            "--layout classes if the outer ones are the classes, or --layout domains if the inner "
            "ones are."
        )


def _split_level(parents: set[Parents]) -> int | None:
    tops = {parts[0] for parts in parents if parts}
    seconds = {parts[1] for parts in parents if len(parts) > 1}
    nested = {parts[0] for parts in parents if len(parts) > 1}
    named = {top for top in tops if split_named_in(top)}
    if named != tops and seconds and all(map(split_named_in, seconds)):
        return 1
    # A flat folder called `train` among other names is the vehicle.
    if named and (named == tops or named & nested):
        return 0
    if doubtful := sorted(top for top in named if USUAL_NAMES.get(top.lower(), "train") != "train"):
        raise PairmineError(
            f"The folder {listing(doubtful)} lies among class folders, so it may hold held-out "
            "images. Arrange them as SPLIT/CLASS/, or pass --layout classes if it is a class."
        )
    return None
