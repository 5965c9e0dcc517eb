"""What every layout produces: one row for each image, and a way to its bytes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairmine.errors import PairmineError
from pairmine.store import Store, Vectors
from pairmine.store.readers import natural_key

# The last three cannot be decoded. They are listed so that they are reported, not passed over.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
    ".jp2", ".avif", ".heic", ".heif", ".jxl",
)  # fmt: skip


def _paths(table: pa.Table) -> Iterator[Path | bytes]:
    # A row without a path must fail as a missing file does, under its own id.
    return (Path(path) if path else b"" for path in table["path"].to_pylist())


@dataclass(frozen=True)
class Listing:
    table: pa.Table  # `id`, and where known `label`, `split`, `path` and attributes
    groups: tuple[str, ...] = ()
    read: Callable[[pa.Table], Iterator[Path | bytes]] = _paths

    def contents(self) -> Iterator[Path | bytes]:
        """Each row's file or bytes, in order."""
        return self.read(self.table)

    def name(self, row: int) -> str:
        """The image's path, or else its id."""
        path = self.table["path"][row].as_py() if "path" in self.table.column_names else None
        return path or str(self.table["id"][row].as_py())

    def split(self, name: str | None, default: str = "all") -> "Listing":
        """The rows that `Store.split` would choose."""
        return replace(self, table=self.table.take(self.blank_store().split(name, default).rows))

    def blank_store(self) -> Store:
        return Store(Vectors([np.empty((len(self.table), 0))]), self.table, known_digest="blank")


def of_files(
    root: Path, files: list[str], groups: tuple[str, ...] = (), **columns: list
) -> Listing:
    """`files`, which are relative to `root` and serve as ids, with the columns that hold values."""
    if not files:
        raise PairmineError(f"There are no images under {root}. Check the path and --layout.")
    known = {name: cells for name, cells in columns.items() if any(c is not None for c in cells)}
    paths = [str(root / file) for file in files]
    return Listing(pa.table({"id": files, **known, "path": paths}), groups)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(root: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, under: str = "") -> Iterator[str]:
    """The visible files below `root / under`, relative to `root`, in natural order."""
    folder = root / under
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not is_hidden(entry.name)]
    for entry in sorted(visible, key=lambda entry: natural_key(Path(entry.name))):
        name = f"{under}/{entry.name}" if under else entry.name
        if entry.is_dir():
            if not folder.resolve().is_relative_to(Path(entry).resolve()):  # a link back up
                yield from walk(root, suffixes, name)
        elif name.lower().endswith(suffixes):
            if name.encode(errors="replace").decode() != name:
                raise PairmineError(f"The file name {name!r} is not UTF-8. Rename the file.")
            yield name


def subfolders(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.is_dir() and not is_hidden(each.name))
