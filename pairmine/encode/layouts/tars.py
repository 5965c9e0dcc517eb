"""WebDataset shards. They are read as streams, and nothing is extracted."""

import json
import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from pairmine.encode.layouts.folders import split_named_in
from pairmine.encode.layouts.listing import IMAGE_SUFFIXES, Listing, is_hidden
from pairmine.errors import PairmineError
from pairmine.progress import track
from pairmine.store.columns import Columns, assign_roles
from pairmine.store.values import typed

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
CLASS_SUFFIXES = (".cls", ".label")


def list_tars(tars: list[Path], columns: Columns, root: Path | None = None) -> Listing:
    """One row for each sample, with its `.cls` as the label and its `.json` as attributes."""
    root = root or Path(os.path.commonpath([tar.parent for tar in tars]))
    rows: list[dict[str, Any]] = []
    with track("Listing shards", len(tars)) as advance:
        for tar in tars:
            rows += _samples(tar, tar.relative_to(root).as_posix())
            advance(1)
    if not rows:
        raise PairmineError(f"There are no images in {tars[0]}. Give WebDataset shards of images.")
    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: _column([row.get(name) for row in rows]) for name in names})
    if "label" in names and pa.types.is_string(table["label"].type):
        table = table.set_column(table.column_names.index("label"), "label", typed(table["label"]))
    return Listing(assign_roles(table, columns), read=_contents)


def _samples(tar: Path, shard: str) -> Iterator[dict[str, Any]]:
    images: dict[str, str] = {}
    facts: dict[str, dict[str, Any]] = {}
    for archive, member in _members(tar):
        key, suffix = _key(member.name)
        if suffix.endswith(IMAGE_SUFFIXES):
            if member.name in images:
                raise PairmineError(f"{tar} holds {member.name!r} twice. Give each its own key.")
            images[member.name] = key
        elif suffix in (*CLASS_SUFFIXES, ".json"):
            facts.setdefault(key, {}).update(_facts(tar, member, _read(tar, archive, member)))
    # Beside `0001.jpg`, `0001.mask.png` is an annotation and not a sample.
    plain = {key for name, key in images.items() if _key(name)[1] in IMAGE_SUFFIXES}
    split = {"split": found} if (found := split_named_in(shard)) else {}
    for name, key in images.items():
        if _key(name)[1] in IMAGE_SUFFIXES or key not in plain:
            ours = {"id": f"{shard}/{name}", "shard": str(tar), "member": name}
            taken = (*ours, "path", "checksum")
            theirs = {f"source_{k}" if k in taken else k: v for k, v in facts.get(key, {}).items()}
            yield ours | split | theirs


def _key(name: str) -> tuple[str, str]:
    """The key ends at the first dot of the base name; folders may have dots of their own."""
    path = PurePosixPath(name)
    stem, dot, suffix = path.name.partition(".")
    return str(path.parent / stem), dot + suffix.lower()


def _facts(tar: Path, member: tarfile.TarInfo, content: bytes) -> dict[str, Any]:
    try:
        if member.name.lower().endswith(CLASS_SUFFIXES):
            return {"label": content.decode().strip()}
        fields = json.loads(content)
    except ValueError as error:
        raise PairmineError(f"Cannot read {member.name} in {tar} ({error}). Fix it.") from error
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {name: value for name, value in pairs if not isinstance(value, dict | list)}


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # JSON fields need not keep to one type
        return pa.array([None if value is None else str(value) for value in values])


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
