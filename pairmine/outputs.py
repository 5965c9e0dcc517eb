"""Outputs that appear whole or not at all, and the manifests that describe them."""

import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pairmine.errors import PairmineError, listing

PathLike = str | Path
MANIFEST = "manifest.json"
FORMAT_VERSIONS = {"store": 1, "index": 1, "pair set": 1, "model": 1, "run": 1}
INDEX_FOLDER = "index"


def write_manifest(
    folder: Path, kind: str, fields: dict[str, Any], contents: list[str] | None = None
) -> None:
    """Write the manifest last: it lists its `contents`, by default all that the folder holds."""
    contents = (
        [name for name in _entries(folder) if name != MANIFEST] if contents is None else contents
    )
    manifest = {"pairmine": kind, "format_version": FORMAT_VERSIONS[kind], **fields}
    (folder / MANIFEST).write_text(
        json.dumps(manifest | {"contents": contents}, indent=1), encoding="utf-8"
    )


def kind_of(path: PathLike) -> str | None:
    """Which of pairmine's outputs `path` is, if any."""
    return _parse_manifest(Path(path)).get("pairmine")


def read_manifest(path: PathLike, kind: str) -> dict[str, Any]:
    folder = Path(path)
    if not folder.exists():
        raise PairmineError(f"{folder} does not exist. Give the path of a {kind}.")
    manifest = _parse_manifest(folder)
    found = manifest.get("pairmine")
    if found != kind:
        what = f"a {found}" if found else f"not a folder with pairmine's {MANIFEST}"
        raise PairmineError(f"Expected a {kind}, but {folder} is {what}. Check the arguments.")
    if manifest["format_version"] > FORMAT_VERSIONS[kind]:
        raise PairmineError(
            f"{folder} is a {kind} of format version {manifest['format_version']}, and this "
            f"pairmine reads up to version {FORMAT_VERSIONS[kind]}. Upgrade pairmine."
        )
    if missing := [name for name in manifest["contents"] if not (folder / name).exists()]:
        raise PairmineError(f"The {kind} {folder} lacks {listing(missing)}. Restore or rebuild it.")
    return manifest


def check_inputs(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that would replace one of its own inputs."""
    target = Path(path).resolve()
    for source in inputs:
        if Path(source).resolve().is_relative_to(target):
            raise PairmineError(
                f"Writing {path} would replace {source}, which is an input. Choose another path."
            )


def check_target(path: PathLike, kind: str | None, overwrite: bool) -> None:
    """Refuse, before any work is done, an output that would destroy something.

    `kind` is the kind of folder about to be written, or None for a single file.
    """
    target = Path(path)
    if Path.cwd().is_relative_to(target.resolve()):
        raise PairmineError(f"{target} is or holds the current folder. Choose a path inside it.")
    if blocker := next((parent for parent in target.parents if parent.is_file()), None):
        raise PairmineError(
            f"{blocker} is a file, so it cannot hold {target}. Choose another path."
        )
    if not target.exists() or (kind and target.is_dir() and not any(target.iterdir())):
        return
    if not overwrite:
        raise PairmineError(f"{target} exists already. Choose another path, or pass --overwrite.")
    if kind is None and target.is_file():
        return
    if kind is None or kind_of(target) != kind:
        raise PairmineError(
            f"{target} is not a {kind or 'file'}, so --overwrite will not replace it. "
            "Choose another path."
        )
    if foreign := _foreign_entries(target):
        raise PairmineError(
            f"{target} also holds {listing(foreign)}, which pairmine did not write. "
            "Move that away, or choose another path."
        )


@contextmanager
def staged(
    path: PathLike, kind: str | None, overwrite: bool = False, inputs: Iterable[PathLike] = ()
) -> Iterator[Path]:
    """Yield a scratch folder (a file's path if `kind` is None) that becomes `path` on success."""
    check_inputs(path, inputs)
    check_target(path, kind, overwrite)
    target = Path(path).resolve()
    work = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    new, old = work / target.name, work / f"{target.name}.replaced"
    (new if kind else work).mkdir(parents=True)
    try:
        yield new
        check_target(path, kind, overwrite)
        if target.is_dir():
            target.rename(old)
        new.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(work)


def _parse_manifest(folder: Path) -> dict[str, Any]:
    """Empty unless it is pairmine's: other programs write files of that name too."""
    file = folder / MANIFEST
    text = file.read_bytes() if file.is_file() else b""
    if not re.match(rb'\s*{.*?"pairmine"\s*:', text, re.DOTALL):
        return {}
    try:
        manifest = json.loads(text)
        if "pairmine" in manifest and not manifest.keys() >= {"format_version", "contents"}:
            raise ValueError("it lacks its version or its contents")
    except ValueError as error:
        raise PairmineError(f"{file} is damaged ({error}). Restore it.") from error
    return manifest


def _entries(folder: Path) -> list[str]:
    return sorted(entry.relative_to(folder).as_posix() for entry in folder.rglob("*"))


def _foreign_entries(folder: Path) -> list[str]:
    ours = {MANIFEST, INDEX_FOLDER, *_parse_manifest(folder)["contents"]}
    # Mining adds indexes to a store after its manifest is written.
    for index in filter(kind_of, (folder / INDEX_FOLDER).glob("*")):
        inside = {*_entries(index)} - {*_foreign_entries(index)}
        ours |= {(index / name).relative_to(folder).as_posix() for name in ("", *inside)}
    return [name for name in _entries(folder) if name not in ours]
