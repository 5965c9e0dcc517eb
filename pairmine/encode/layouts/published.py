"""The published layouts of the shortcut benchmarks, with their splits and groups."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairmine.encode.layouts.listing import Listing, of_files, subfolders, walk
from pairmine.encode.layouts.tables import TableColumns, list_table
from pairmine.errors import PairmineError, listing
from pairmine.store.columns import require_column
from pairmine.store.tables import read_table

NUMBERED_SPLITS = ("train", "val", "test")
CELEBA_IMAGES = ("img_align_celeba", "img_align_celeba_png", "img_celeba")
URBANCARS_CELL = re.compile(r"obj-(\w+?)_bg-(\w+?)_co_occur_obj-(\w+)/[^/]+$")
URBANCARS_SPLITS = {
    "train": "bg-0.95_co_occur_obj-0.95/train",
    "val": "bg-0.5_co_occur_obj-0.5/val",
    "test": "bg-0.5_co_occur_obj-0.5/test",
}


@dataclass(frozen=True)
class Layout:
    """A folder has this layout if every pattern in `marks` matches something in it.

    A `|` separates alternatives.
    """

    marks: tuple[str, ...]
    list: Callable[..., Listing]
    has_ratios: bool = False

    def matches(self, root: Path) -> bool:
        return all(any(any(root.glob(one)) for one in mark.split("|")) for mark in self.marks)


def waterbirds(root: Path) -> Listing:
    table = read_table(root / "metadata.csv")
    names = {"y": ("landbird", "waterbird"), "place": ("land", "water"), "split": NUMBERED_SPLITS}
    columns = {name: _named(table, name, values) for name, values in names.items()}
    columns["path"] = table[require_column(table.column_names, "img_filename")]
    return replace(list_table(pa.table(columns), root, TableColumns(label="y")), groups=("place",))


def celeba(root: Path) -> Listing:
    attributes = _celeba_list(root, "list_attr_celeba")
    partition = _celeba_list(root, "list_eval_partition").rename_columns(["image_id", "partition"])
    files, others = attributes[0], partition[0]
    places = pc.index_in(files, others.combine_chunks())
    if unplaced := files.filter(places.is_null()).to_pylist():
        raise PairmineError(f"list_eval_partition lacks {listing(unplaced, 3)}. Restore it.")
    columns = {
        name: pc.max_element_wise(column, 0)  # -1 stands for no
        for name, column in zip(attributes.column_names, attributes.columns, strict=True)
        if pa.types.is_integer(column.type)
    }
    columns |= {
        "label": columns[require_column(list(columns), "Blond_Hair")],
        "split": _named(partition, "partition", NUMBERED_SPLITS).take(places),
        "path": files,
    }
    # The in-the-wild pictures have the same names, so the aligned ones are looked for first.
    homes = [f"{above}{name}" for name in CELEBA_IMAGES for above in ("", "Img/")]
    folder = next((root / place for place in homes if (root / place).is_dir()), root)
    return replace(list_table(pa.table(columns), folder, TableColumns()), groups=("Male",))


def _celeba_list(root: Path, name: str) -> pa.Table:
    """The official .txt, in the folder of its download or not, or Kaggle's .csv."""
    files = [file for mark in _celeba_marks(name) for file in root.glob(mark)]
    if not files:
        raise PairmineError(f"{root} has no {name}.txt or {name}.csv. Add CelebA's own.")
    return read_table(files[0])


def _celeba_marks(name: str) -> tuple[str, ...]:
    return f"{name}.csv", f"{name}.txt", f"Anno/{name}.txt", f"Eval/{name}.txt"


def tiny_imagenet(root: Path) -> Listing:
    splits, files = _files(root, {split: split for split in NUMBERED_SPLITS})
    notes = read_table(root / "val/val_annotations.txt")
    known = dict(zip(notes[0].to_pylist(), notes[1].to_pylist(), strict=True))
    parts = [file.split("/") for file in files]
    labels = [each[1] if each[0] == "train" else known.get(each[-1]) for each in parts]
    return of_files(root, files, (), label=labels, split=splits)


def domains(root: Path) -> Listing:
    files = list(walk(root))
    domain, label = _parsed(files, re.compile(r"^([^/]+)/([^/]+)/"), "DOMAIN/CLASS/NAME.jpg")
    return of_files(root, files, ("domain",), label=label, domain=domain)


def urbancars(root: Path) -> Listing:
    # The PNG files beside the images are masks.
    splits, files = _files(root, {path: split for split, path in URBANCARS_SPLITS.items()}, ".jpg")
    label, background, thing = _parsed(files, URBANCARS_CELL, "obj-A_bg-B_co_occur_obj-C/N.jpg")
    groups = ("background", "object")
    return of_files(
        root, files, groups, label=label, split=splits, background=background, object=thing
    )


def bar(root: Path) -> Listing:
    splits, files = _files(root, {"train": "train", "test": "test"})
    (labels,) = _parsed(files, re.compile(r"([^/]+)_\d+\.\w+$"), "CLASS_N.jpg")
    return of_files(root, files, (), label=labels, split=splits)


def bar_with_ratio(root: Path, ratio: str | float | None) -> Listing:
    conflicts = root / "train/conflict"
    conflict = _ratio_folder(subfolders(conflicts) if conflicts.is_dir() else [], ratio)
    folders = {"train/align": "train", f"train/conflict/{conflict}": "train"}
    splits, files = _files(root, folders | {"valid": "val", "test": "test"})
    # The second number in a file's name is a flag and no real place, so the groups are the classes.
    aligned = [f.startswith("train/align/") if f.startswith("train/") else None for f in files]
    labels = [file.split("/")[-2] for file in files]
    return of_files(root, files, (), label=labels, split=splits, aligned=aligned)


def bffhq(root: Path, ratio: str | float | None) -> Listing:
    train = _ratio_folder([each for each in subfolders(root) if (each / "align").is_dir()], ratio)
    folders = {f"{train}/align": "train", f"{train}/conflict": "train"}
    splits, files = _files(root, folders | {"valid": "val", "test": "test"})
    numbers = _parsed(files, re.compile(r"_(\d+)_(\d+)\.\w+$"), "ID_CLASS_BIAS.png")
    age, gender = ([int(number) for number in column] for column in numbers)
    return of_files(root, files, ("gender",), label=age, split=splits, gender=gender)


PUBLISHED = {
    "waterbirds": Layout(("metadata.csv", "[0-9][0-9][0-9].*/*"), waterbirds),
    "celeba": Layout(("|".join(_celeba_marks("list_attr_celeba")),), celeba),
    "tiny-imagenet": Layout(("val/val_annotations.txt", "train/*"), tiny_imagenet),
    "domains": Layout(("art_painting/*", "cartoon/*", "photo/*", "sketch/*"), domains),
    "urbancars": Layout(("bg-*_co_occur_obj-*",), urbancars),
    "bar": Layout(("train/climbing_*.jpg",), bar),
    "bar-ratio": Layout(("train/align", "train/conflict/*pct"), bar_with_ratio, has_ratios=True),
    "bffhq": Layout(("*/align", "*/conflict", "test/*_[01]_[01].*"), bffhq, has_ratios=True),
}


def _files(root: Path, folders: Mapping[str, str], *suffixes: str) -> tuple[list[str], list[str]]:
    """The split and the path of each image in those of `folders` that exist."""

    def images(folder: str) -> Iterator[str]:
        return (file for file in walk(root, under=folder) if file.endswith(suffixes or ""))

    present = [folder for folder in folders if (root / folder).is_dir()]
    found = [(folders[folder], file) for folder in present for file in images(folder)]
    if not found:
        raise PairmineError(f"{root} has no images in {listing(folders)}. Check --layout.")
    return [split for split, _ in found], [file for _, file in found]


def _parsed(files: list[str], pattern: re.Pattern[str], form: str) -> list[list[Any]]:
    """One column for each group of `pattern`."""
    rows = []
    for file in files:
        if not (match := pattern.search(file)):
            raise PairmineError(f"{file} is not named like {form}. Move it away, or see --layout.")
        rows.append(match.groups())
    return [list(column) for column in zip(*rows, strict=True)]


def _named(table: pa.Table, column: str, names: tuple[str, ...]) -> pa.Array:
    codes = table[require_column(table.column_names, column)].to_pylist()
    if strange := set(codes) - set(range(len(names))):
        raise PairmineError(
            f"The column {column!r} holds {listing(strange, 3)}, but the published file has 0 to "
            f"{len(names) - 1} there. To read it as it is, give the table in place of its folder."
        )
    return pa.array(names).take(codes)


def _ratio_folder(folders: list[Path], ratio: str | float | None) -> str:
    """The folder for a share of conflicting images given as 1, 1% or 1pct."""
    names = [folder.name for folder in folders]
    if not names:
        raise PairmineError("The folder has no training sets such as `1pct`. Check --layout.")
    if ratio is None and len(names) == 1:
        return names[0]
    wanted = re.sub(r"(\.0)?(%|pct)?$", "", str(ratio), count=1) + "pct"
    if wanted not in names:
        raise PairmineError(f"Choose the training set with --ratio, one of {listing(names)}.")
    return wanted
