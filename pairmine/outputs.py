"""Outputs that appear whole or not at all, have one writer, and destroy nothing unasked."""

import errno
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from pairmine.errors import PairmineError, listing
from pairmine.files.locks import LOCK, Busy, locked
from pairmine.files.paths import Address, Location, children, entries, is_within, locate, remove
from pairmine.files.swaps import INDEX_FOLDER, MANIFEST, settle, swap_in, whole_version, work_folder
from pairmine.manifests import parse_manifest

WORTH_KEEPING_SECONDS = 60
SHARD = r"shard-\d+\.arrow"
# What is added to a store after its manifest is written: indexes, finished or not, and the shards
# of an append that was killed.
LATER_IN_A_STORE = re.compile(
    rf"{SHARD}|{INDEX_FOLDER}(/[0-9a-f]+(/"
    r"([0-9a-f]{32}\.safetensors|quantizer\.faiss|manifest\.json"
    r"|(cells|codes|squares|errors|leftovers)\.npy)(\.[0-9a-f]+\.tmp)?)?)?"
)


@dataclass(frozen=True)
class Claim:
    """The sole right to write `target`. What is put in `work` lasts until a run succeeds."""

    target: Location
    work: Location
    confirm: Callable[[], None]  # raises unless the right still holds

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


_claims: ContextVar[tuple[Claim, ...]] = ContextVar("claims", default=())


def current_claim() -> Claim | None:
    """The output that the running job is for. Any step of the job may keep its work there."""
    return next(iter(_claims.get()), None)


@contextmanager
def claimed(
    path: Address, kind: str | None, overwrite: bool = False, inputs: Iterable[Address] = ()
) -> Iterator[Claim]:
    """Hold `path` for the length of a job, refusing at once what `staged` would refuse later.

    `kind` is the kind of folder that will be written, or None for a single file.
    """
    check_inputs(path, inputs)
    with reserved(path) as claim:
        check_target(path, kind, overwrite)
        yield claim


@contextmanager
def reserved(path: Address) -> Iterator[Claim]:
    """Lock `path`, whatever it holds. A job may do so again for an output that it has."""
    target, held = _checked_place(path).resolve(), _claims.get()
    if claim := next((claim for claim in held if claim.target == target), None):
        yield claim
        return
    work = work_folder(target)
    try:
        with ExitStack() as stack:
            parents = work.parents if isinstance(work, Path) else ()
            for made in reversed([work, *(parent for parent in parents if not parent.exists())]):
                stack.callback(_remove_if_empty, made)
            claim = Claim(target, work, stack.enter_context(locked(work)))
            stack.callback(_claims.reset, _claims.set((*held, claim)))
            settle(target)
            with _cleared_after(claim):
                yield claim
    except Busy:
        raise PairmineError(
            f"Another run is writing {path}. Wait for it, or choose another path."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or held:
            raise
        raise OSError(
            error.errno,
            f"The disk filled up before {path} was written, and what was there is unchanged. "
            "Make room, and run the same command again.",
        ) from error


@contextmanager
def _cleared_after(claim: Claim) -> Iterator[None]:
    """Clear the work folder after a success, or after a mistake that showed early."""

    def work() -> list[Location]:
        return [entry for entry in children(claim.work) if not entry.name.startswith(LOCK)]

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
            claim.confirm()
            for entry in work():
                clear(entry)


@contextmanager
def staged(
    path: Address, kind: str | None, overwrite: bool = False, inputs: Iterable[Address] = ()
) -> Iterator[Path]:
    """Yield a scratch folder (a file's path if `kind` is None) that becomes `path` on success."""
    with claimed(path, kind, overwrite, inputs) as claim, claim.scratch() as scratch:
        new = scratch / claim.target.name
        if kind:
            new.mkdir()
        yield new
        check_target(path, kind, overwrite)
        claim.confirm()
        try:
            swap_in(new, claim.target)
        finally:
            settle(claim.target)


def check_inputs(path: Address, inputs: Iterable[Address]) -> None:
    """Refuse an output that would replace one of its own inputs."""
    for source in inputs:
        if is_within(locate(source), locate(path)):
            raise PairmineError(
                f"Writing {path} would replace {source}, which is an input. Choose another path."
            )


def check_target(path: Address, kind: str | None, overwrite: bool) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    target = _checked_place(path)
    there = whole_version(target)
    if not there.exists() or (kind and there.is_dir() and not children(there)):
        return
    if not overwrite:
        raise PairmineError(f"{target} exists already. Choose another path, or pass --overwrite.")
    if kind is None and there.is_file():
        return
    manifest = parse_manifest(there)
    if kind is None or manifest.get("pairmine") != kind:
        raise PairmineError(
            f"{target} is not a {kind or 'file'}, so --overwrite will not replace it. "
            "Choose another path."
        )
    unlisted = sorted({*entries(there)} - {MANIFEST, *manifest["contents"]})
    if foreign := [name for name in unlisted if not LATER_IN_A_STORE.fullmatch(name)]:
        raise PairmineError(
            f"{target} also holds {listing(foreign)}, which pairmine did not write. "
            "Move that away, or choose another path."
        )


def _checked_place(path: Address) -> Location:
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
