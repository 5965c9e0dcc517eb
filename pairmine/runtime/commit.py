"""Putting a finished output in place, so that a whole one can be read at every moment.

On Linux's local file systems that is one exchange of names. Elsewhere it takes several steps, and
while they last, a whole version lies in the work folder beside the output.
"""

import ctypes
import json
import os
from pathlib import Path

from pairmine.runtime.files.paths import Location, at_once, deliver, entries, flush, remove
from pairmine.runtime.files.s3 import Confirm, S3Path

MANIFEST = "manifest.json"
INDEX_FOLDER = "index"
SPARE = "spare"
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def work_folder(target: Location) -> Location:
    target = target.resolve()
    return target.parent / f".{target.name}.partial"


def whole_version(target: Location) -> Location:
    """Where to read `target`: somewhere else only if a commit is under way, or was cut short."""
    if isinstance(target, Path) and os.path.exists(target):  # noqa: PTH110  (it never raises)
        return target
    spare = work_folder(target) / SPARE
    return spare if (spare / MANIFEST).is_file() else target


def commit(new: Path, target: Location, confirm: Confirm) -> None:
    """Make the file or folder `new` the `target`. `confirm` checks the lock; `recover` after."""
    spare = work_folder(target) / SPARE
    if isinstance(target, S3Path):
        assert isinstance(spare, S3Path)
        return _upload(new, spare, target, confirm)
    if new.is_file():
        return deliver(new, target, confirm)
    for path in (*new.rglob("*"), new):
        flush(path)
    confirm()
    if not target.exists():
        new.replace(target)
    elif not _exchange(new, target):
        target.rename(str(spare))
        new.replace(target)
    flush(target.parent)


def recover(target: Location, confirm: Confirm) -> None:
    """Finish or undo a commit that was cut short, and clear its traces. Needs the target's lock."""
    spare = work_folder(target) / SPARE
    confirm()  # or the spare version may be another writer's, and unfinished
    if whole_version(target) == spare:
        if isinstance(spare, Path):
            spare.rename(str(target))
        else:
            assert isinstance(target, S3Path)
            _copy_over(spare, target, confirm)
            confirm()
    remove(spare / MANIFEST)  # first, since it marks the rest as whole
    remove(spare)


def _exchange(one: Path, other: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    names = AT_FDCWD, os.fsencode(one), AT_FDCWD, os.fsencode(other)
    return rename is not None and rename(*names, RENAME_EXCHANGE) == 0


def _upload(new: Path, spare: S3Path, target: S3Path, confirm: Confirm) -> None:
    """S3 renames nothing. The slow upload goes aside, so that the lock is checked after it."""
    if new.is_file():
        (spare / "file").upload(new, confirm)
        return (spare / "file").copy(target, confirm)
    names = [name for name in entries(new) if name != MANIFEST and (new / name).is_file()]
    at_once(lambda name: (spare / name).upload(new / name, confirm), names)
    (spare / MANIFEST).upload(new / MANIFEST, confirm)


def _copy_over(spare: S3Path, target: S3Path, confirm: Confirm) -> None:
    names, manifest = {*spare.files()} - {MANIFEST}, target / MANIFEST
    if manifest.is_file():
        old = json.loads(manifest.read_bytes()).get("contents", [])
        at_once(lambda name: (target / name).unlink(missing_ok=True), {*old} - names)
        remove(target / INDEX_FOLDER)
        confirm()
        manifest.unlink()
    at_once(lambda name: (spare / name).copy(target / name, confirm), names)
    (spare / MANIFEST).copy(manifest, confirm)
