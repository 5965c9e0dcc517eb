"""The sole right to write an output, and the work folder beside it."""

import errno
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from pairmine.errors import PairmineError
from pairmine.files.locks import LOCK, Busy, locked
from pairmine.files.paths import Address, Location, children, is_within, locate, remove
from pairmine.files.s3 import Confirm
from pairmine.files.swaps import settle, work_folder

WORTH_KEEPING_SECONDS = 60


@dataclass(frozen=True)
class Claim:
    """The sole right to write `target`. What is put in `work` lasts until a run succeeds."""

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


_claims: ContextVar[tuple[Claim, ...]] = ContextVar("claims", default=())


def current_claim() -> Claim | None:
    """The output that the running job is for. Any step of the job may keep its work there."""
    return next(iter(_claims.get()), None)


@contextmanager
def reserved(path: Address) -> Iterator[Claim]:
    """Lock `path`, whatever it holds. A job may do so again for an output that it has."""
    target, held = checked_place(path).resolve(), _claims.get()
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
            settle(target, claim.confirm)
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
