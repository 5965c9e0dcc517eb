"""WebDataset shards. They are read as streams, and nothing is extracted."""

import logging
import os
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from pairmine.encode.layouts.folders import image_splits
from pairmine.encode.layouts.listing import Listing, fields_of, is_hidden, table_of
from pairmine.encode.layouts.tables import TableColumns
from pairmine.errors import PairmineError, listing
from pairmine.runtime.progress import track
from pairmine.store.columns import assign_roles
from pairmine.store.tables import reading
from pairmine.store.tables.suffixes import IMAGE_SUFFIXES
from pairmine.store.values import typed

log = logging.getLogger("pairmine")

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
CLASS_WORDS = {"cls", "label", "class"}
ANNOTATIONS = {"mask", "masks", "seg", "segmentation", "depth", "normal", "alpha", "thumbnail"}
MOST_FIELDS = 8  # with more kinds of extension than this, the dots belong to the names


def list_tars(tars: list[Path], columns: TableColumns, root: Path | None = None) -> Listing:
    """One row for each sample, with its `.cls` as the label and its `.json` as attributes."""
    root = root or Path(os.path.commonpath([tar.parent for tar in tars]))
    shards = [tar.relative_to(root) for tar in tars]
    rows: list[dict[str, Any]] = []
    with track("Listing shards", len(tars)) as advance:
        for shard, split in zip(shards, image_splits(shards), strict=True):
            for name, facts in _samples(root / shard, columns.path):
                ours = {
                    "id": f"{shard.as_posix()}/{name}",
                    "shard": str(root / shard),
                    "member": name,
                }
                rows.append(ours | ({"split": split} if split else {}) | facts)
            advance(1)
    if not rows:
        raise PairmineError(f"There are no images in {tars[0]}. Give WebDataset shards of images.")
    table = table_of(rows)
    if "label" in table.column_names and pa.types.is_string(table["label"].type):
        table = table.set_column(table.column_names.index("label"), "label", typed(table["label"]))
    return Listing(assign_roles(table, columns), read=_contents)


def _samples(tar: Path, wanted: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each sample's image and facts, in the order of the images in the tar."""
    images: dict[str, int] = {}
    facts: dict[str, dict[str, Any]] = {}
    for archive, member in _members(tar):
        name, parts = member.name, _split(member.name)[1].split(".")
        if name.lower().endswith(IMAGE_SUFFIXES):
            if name in images:
                raise PairmineError(f"{tar} holds {name!r} twice. Give each its own key.")
            images[name] = len(images)
        elif parts[-1] == "json" or CLASS_WORDS.intersection(
            parts[-2:] if parts[-1] == "txt" else parts[-1:]
        ):
            facts[name] = _facts(tar, name, _read(tar, archive, member))
    has_dotted_keys = len({_split(name)[1].rpartition(".")[0] for name in images}) > MOST_FIELDS
    samples: dict[str, list[str]] = defaultdict(list)
    for name in images:
        samples[name.rpartition(".")[0] if has_dotted_keys else _split(name)[0]].append(name)
    # A file such as `1.left.json` describes `1.left.jpg` alone, and `1.meta.json` all of sample 1.
    stems, known = {name.rpartition(".")[0] for name in images}, defaultdict[str, dict](dict)
    for name, fields in facts.items():
        known[stem if (stem := name.rpartition(".")[0]) in stems else _split(name)[0]] |= fields
    chosen = []
    for names in samples.values():
        own = [name.rpartition(".")[0] for name in names]
        are_samples = not wanted and len({*own}) == len(own) and all(stem in known for stem in own)
        chosen += names if are_samples else _picture(tar, names, wanted)
    for name in sorted(chosen, key=images.__getitem__):
        shared = {} if has_dotted_keys else known.get(_split(name)[0], {})
        yield name, shared | known.get(name.rpartition(".")[0], {})
    if lacking := len(
        {_split(name)[0] for name in [*facts, *images]} - {_split(n)[0] for n in chosen}
    ):
        log.warning("%d samples in %s have no such image, and are left out.", lacking, tar)


def _picture(tar: Path, names: list[str], wanted: str | None) -> list[str]:
    """The one of a sample's images that is to be encoded, if it has it."""
    extensions = {name: _split(name)[1] for name in names}
    if wanted:
        return [name for name in names if extensions[name] == wanted.lower().lstrip(".")]
    plain = [name for name in names if "." not in extensions[name]]
    pictures = [name for name in names if ANNOTATIONS.isdisjoint(extensions[name].split("."))]
    if len(found := plain or pictures) > 1:
        raise PairmineError(
            f"A sample in {tar} has several images: {listing(found)}. Name the one to encode by "
            f"its extension, as in --path-column {extensions[found[0]]}."
        )
    return found


def _split(name: str) -> tuple[str, str]:
    """The key ends at the first dot of the base name; folders may have dots of their own."""
    folder, slash, base = name.rpartition("/")
    stem, _, extension = base.partition(".")
    return folder + slash + stem, extension.lower()


def _facts(tar: Path, name: str, content: bytes) -> dict[str, Any]:
    if name.lower().endswith(".json"):
        return fields_of(content, f"{name} in {tar}")
    with reading(tar):
        return {"label": content.decode().strip()}


def _contents(table: pa.Table) -> Iterator[bytes]:
    rows = zip(table["shard"].to_pylist(), table["member"].to_pylist(), strict=True)
    for tar, group in groupby(rows, key=lambda row: Path(row[0])):
        wanted = {name for _, name in group}
        for archive, member in _members(tar):
            if member.name in wanted:
                yield _read(tar, archive, member)


def _members(tar: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    with _reading(tar), tarfile.open(tar) as archive:
        for member in archive:
            if member.isfile() and not any(map(is_hidden, PurePosixPath(member.name).parts)):
                yield archive, member


def _read(tar: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    with _reading(tar):
        file = archive.extractfile(member)
        return file.read() if file else b""


@contextmanager
def _reading(tar: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise PairmineError(f"{tar} is damaged ({cause}). Replace it or move it away.") from error
