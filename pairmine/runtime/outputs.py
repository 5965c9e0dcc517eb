"""Outputs that have one writer, appear whole or not at all, and destroy nothing unasked."""

import errno
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pairmine.errors import PairmineError, listing
from pairmine.runtime.commit import (
    INDEX_FOLDER,
    MANIFEST,
    commit,
    recover,
    whole_version,
    work_folder,
)
from pairmine.runtime.files.paths import (
    Address,
    Location,
    children,
    entries,
    is_within,
    locate,
    remove,
)
from pairmine.runtime.files.s3 import Confirm
from pairmine.runtime.locks import LOCK, Busy, locked
from pairmine.runtime.manifests import parse_manifest

WORTH_KEEPING_SECONDS = 60
SHARD = r"shard-\d{5,}\.arrow"
# What is added to a store after its manifest is written: indexes, finished or not, and the shards
# of an append that was killed.
LATER_IN_A_STORE = re.compile(
    rf"{SHARD}|{INDEX_FOLDER}(/[0-9a-f]+(/"
    r"([0-9a-f]{32}\.safetensors|quantizer\.faiss|manifest\.json"
    r"|(cells|codes|squares|errors|leftovers)\.npy)(\.[0-9a-f]+\.tmp)?)?)?"
)


@dataclass(frozen=True)
class OutputLock:
    """The sole right to write `target`. What is put in `work` lasts until a run succeeds."""

    path: Location  # as it was given, for messages
    target: Location
    work: Location
    confirm: Confirm

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder, from which files can be delivered to the target."""
        if not isinstance(self.work, Path):
            with tempfile.TemporaryDirectory(prefix="pairmine-") as name:
                yield Path(name)
            return
        folder = self.work / "new"
        remove(folder)
        folder.mkdir()
        try:
            yield folder
        finally:
            remove(folder)


Output = Address | OutputLock  # a job that has the lock already passes it in place of the path


@contextmanager
def lock_path(path: Address) -> Iterator[OutputLock]:
    """Lock `path`, whatever it holds."""
    target = checked_place(path).resolve()
    work = work_folder(target)
    try:
        with ExitStack() as stack:
            parents = work.parents if isinstance(work, Path) else ()
            for made in reversed([work, *(parent for parent in parents if not parent.exists())]):
                stack.callback(_remove_if_empty, made)
            lock = OutputLock(locate(path), target, work, stack.enter_context(locked(work)))
            recover(target, lock.confirm)
            with _cleared_after(lock):
                yield lock
    except Busy:
        raise PairmineError(
            f"Another run is writing {path}. Wait for it, or choose another path."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            error.errno,
            f"The disk filled up before {path} was written, and what was there is unchanged. "
            "Make room, and run the same command again.",
        ) from error


@contextmanager
def _cleared_after(lock: OutputLock) -> Iterator[None]:
    """Clear the work folder after a success, or after a mistake that showed early."""

    def work() -> list[Location]:
        return [entry for entry in children(lock.work) if not entry.name.startswith(LOCK)]

    inherited, start, clear = bool(work()), time.monotonic(), _remove_if_empty
    try:
        yield
        clear = remove
    except PairmineError:
        if not inherited and time.monotonic() - start < WORTH_KEEPING_SECONDS:
            clear = remove
        raise
    finally:
        with suppress(OSError, Busy):
            lock.confirm()
            for entry in work():
                clear(entry)


def checked_place(path: Address) -> Location:
    target = locate(path)
    if is_within(Path.cwd(), target):
        raise PairmineError(f"{target} is or holds the current folder. Choose a path inside it.")
    parents = target.parents if isinstance(target, Path) else ()
    if blocker := next((parent for parent in parents if parent.is_file()), None):
        raise PairmineError(
            f"{blocker} is a file, so it cannot hold {target}. Choose another path."
        )
    return target


def _remove_if_empty(path: Location) -> None:
    with suppress(OSError):
        if isinstance(path, Path):
            path.rmdir()
        elif not path.exists():
            remove(path)  # the markers that stand for folders


@dataclass(frozen=True)
class FileKind:
    """An output that is a single file, and so has no manifest to say what it is."""

    name: str
    matches: Callable[[Location], bool]


Kind = str | FileKind  # a string is the kind of folder that a manifest names


@contextmanager
def lock_output(output: Output, kind: Kind, overwrite: bool = False) -> Iterator[OutputLock]:
    """Hold `output` for the length of a job, refusing at once what `staged` would refuse later."""
    with nullcontext(output) if isinstance(output, OutputLock) else lock_path(output) as lock:
        check_target(lock.path, kind, overwrite)
        yield lock


@contextmanager
def staged(output: Output, kind: Kind, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch folder (a file's path, for a `FileKind`) that is committed on success."""
    with lock_output(output, kind, overwrite) as lock, lock.scratch() as scratch:
        new = scratch / lock.target.name
        if isinstance(kind, str):
            new.mkdir()
        yield new
        check_target(lock.path, kind, overwrite)
        try:
            commit(new, lock.target, lock.confirm)
        finally:
            recover(lock.target, lock.confirm)


def check_inputs(path: Address, inputs: Iterable[Address]) -> None:
    """Refuse an output that would replace one of its own inputs."""
    for source in inputs:
        if is_within(locate(source), locate(path)):
            raise PairmineError(
                f"Writing {path} would replace {source}, which is an input. Choose another path."
            )


def check_target(path: Address, kind: Kind, overwrite: bool) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    target = checked_place(path)
    there = whole_version(target)
    is_folder = isinstance(kind, str)
    if not there.exists() or (is_folder and there.is_dir() and not children(there)):
        return
    if isinstance(kind, FileKind):
        name, is_same = kind.name, there.is_file() and kind.matches(there)
    else:
        manifest = parse_manifest(there)
        name, is_same = kind, manifest.get("pairmine") == kind
    if not overwrite:
        raise PairmineError(f"{target} exists already. Choose another path, or pass --overwrite.")
    if not is_same:
        raise PairmineError(
            f"{target} is not a {name}, so --overwrite will not replace it. "
            "Choose another path, or delete it first."
        )
    if not is_folder:
        return
    unlisted = sorted({*entries(there)} - {MANIFEST, *manifest["contents"]})
    if foreign := [n for n in unlisted if kind != "store" or not LATER_IN_A_STORE.fullmatch(n)]:
        raise PairmineError(
            f"{target} also holds {listing(foreign)}, which pairmine did not write. "
            "Move that away, or choose another path."
        )
