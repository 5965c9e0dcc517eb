"""What pairmine does to files, alike on a disk and on S3."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pairmine.errors import PairmineError
from pairmine.runtime.files.s3 import Confirm, S3Path

T = TypeVar("T")
R = TypeVar("R")
Location = Path | S3Path
PathLike = str | Path
Address = str | Path | S3Path
TRANSFERS = 8
# How mounts such as SMB, FUSE and shared VM folders say that they have no such operation.
CANNOT_FLUSH = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
CANNOT_FLUSH_FOLDER = CANNOT_FLUSH | {errno.EBADF, errno.EACCES, errno.EPERM}


def locate(path: Address) -> Location:
    if isinstance(path, S3Path):
        return path
    if not isinstance(path, str | os.PathLike):
        raise PairmineError(
            f"Expected a path, but got {type(path).__name__} instead. Check the order of the "
            "arguments. For data in memory, use pairmine.as_store(X, y)."
        )
    # A `Path` has squeezed an address's two slashes into one.
    if not (address := re.fullmatch(r"([A-Za-z][A-Za-z0-9+]+):/(.*)", os.fspath(path))):
        return Path(path)
    if address[1].lower() != "s3":
        raise PairmineError(
            f"pairmine cannot reach {address[1]}:// addresses. Use a local path or s3://."
        )
    return S3Path.parse(address[2])


def is_paths(data: object) -> bool:
    """Whether `data` is a path or a list of them, and so not the data itself."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, Address) for item in items)


def locate_all(paths: Any) -> list[Location]:
    several = isinstance(paths, Sequence | Iterator) and not isinstance(paths, str)
    return [locate(path) for path in (paths if several else [paths])]


def is_within(inner: Location, outer: Location) -> bool:
    if isinstance(inner, Path) and isinstance(outer, Path):
        return inner.resolve().is_relative_to(outer.resolve())
    return f"{inner}/".startswith(f"{outer}/")


def entries(folder: Location) -> list[str]:
    """The files and folders at any depth, relative to `folder`."""
    if isinstance(folder, Path):
        return sorted(entry.relative_to(folder).as_posix() for entry in folder.rglob("*"))
    files = [PurePosixPath(name) for name in folder.files()]
    return sorted({str(path) for file in files for path in (file, *file.parents[:-1])})


def children(folder: Location) -> list[Location]:
    if isinstance(folder, Path):
        return [*sorted(folder.glob("*"))]
    return [folder / name for name in entries(folder) if "/" not in name]


def remove(path: Location) -> None:
    """Delete a file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        if path.is_file():
            path.unlink()
        elif isinstance(path, Path):
            shutil.rmtree(path)
        else:
            path.system.delete_dir(str(path.key))


def open_file(file: Location) -> Any:
    """A pyarrow file, for reading at any offset."""
    import pyarrow as pa

    return (
        pa.OSFile(str(file))
        if isinstance(file, Path)
        else file.system.open_input_file(str(file.key))
    )


def write_whole(file: Location, content: bytes) -> None:
    """Nobody sees the file before it is complete."""
    if isinstance(file, S3Path):
        return file.write_bytes(content)
    draft = file.with_name(f"{file.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def deliver(file: Path, target: Location, confirm: Confirm | None = None) -> None:
    """Move a finished file into place, so that it survives a power cut."""
    if isinstance(target, S3Path):
        return target.upload(file, confirm)
    flush(file)
    if confirm:
        confirm()
    file.replace(target)
    flush(target.parent)


def flush(path: Path) -> None:
    """Wait for the disk. A network file system may say only now that it is full."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (CANNOT_FLUSH_FOLDER if path.is_dir() else CANNOT_FLUSH):
            raise


def at_once(transfer: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` for calls that mostly wait."""
    pool = ThreadPoolExecutor(TRANSFERS)
    try:
        return list(pool.map(transfer, items))
    finally:
        pool.shutdown(cancel_futures=True)
