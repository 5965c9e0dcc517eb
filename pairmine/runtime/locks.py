"""One writer at a time. A lock never outlives its holder, however that ends."""

import errno
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pairmine.errors import PairmineError
from pairmine.runtime.files.paths import Location, children, remove, write_whole
from pairmine.runtime.files.s3 import Confirm, S3Path

LOCK = "lock"  # the names of a lock's files start with this
BEAT_SECONDS = 2.0
LEASE_SECONDS = 15.0
REVOKED = b"revoked".ljust(16)  # as long as a beat, which it overwrites


class Busy(Exception):
    """Another process holds the lock."""


@contextmanager
def locked(folder: Location) -> Iterator[Confirm]:
    """Lock `folder`, creating it. Yields a function that renews the lock, or raises `Busy`."""
    with ExitStack() as stack:
        if isinstance(folder, Path):
            try:
                stack.enter_context(_kernel_lock(folder / LOCK))
            except OSError as error:
                # Some cluster file systems are mounted without locks.
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                (folder / LOCK).unlink(missing_ok=True)
            else:
                yield lambda: None
                return
        yield stack.enter_context(_lease(folder))


@contextmanager
def _kernel_lock(file: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout  # slow to import, and `--help` locks nothing

    # A soft lock would outlive a holder that was killed on another machine.
    lock = FileLock(file, timeout=0.1, thread_local=False, fallback_to_soft=False)
    # The last holder deletes the file and its folder, perhaps between any two of these steps.
    for attempts_left in reversed(range(20)):
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            break
        except Timeout:
            raise Busy from None
        except (FileNotFoundError, FileExistsError):
            if not attempts_left:
                raise
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
        lock.release()


@contextmanager
def _lease(folder: Location) -> Iterator[Confirm]:
    """Each contender keeps rewriting a file of its own, and wins if no other such file changes.

    That needs no clocks to agree. Renewing a lease and revoking it are both conditional writes to
    its file, so only one of them can succeed, and no late write brings a revoked lease back.
    """
    mine = folder / f"{LOCK}-{uuid.uuid4().hex}"
    done, renewing = threading.Event(), threading.Lock()

    def renew() -> None:
        with renewing, suppress(FileNotFoundError):
            # A write whose answer was lost is sent again and refused, so a refusal is no verdict.
            for _ in range(3):
                content, tag = _read(mine)
                if content != REVOKED and _write_if(mine, tag, uuid.uuid4().bytes):
                    return
        raise Busy

    def beat() -> None:
        with suppress(Busy):
            while not done.wait(BEAT_SECONDS):
                with suppress(OSError):
                    renew()

    write_whole(mine, uuid.uuid4().bytes)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        if _write_if(mine, '"0"', uuid.uuid4().bytes):
            raise PairmineError(
                f"The server of {folder.parent} ignores conditional writes, so two runs could mix "
                "their outputs there. Upgrade it, or write to a disk and copy the result."
            )
        _outlast_rivals(mine)
        yield renew
    finally:
        done.set()
        heart.join()
        with suppress(OSError):
            remove(mine)


def _outlast_rivals(mine: Location) -> None:
    """Revoke the other leases if they stay unchanged for their whole length."""

    def rivals() -> dict[Location, str]:
        tags = {}
        for file in children(mine.parent):
            if re.fullmatch(f"{LOCK}-[0-9a-f]+", file.name) and file != mine:
                with suppress(FileNotFoundError):
                    tags[file] = _read(file)[1]
        return tags

    first, deadline = rivals(), time.monotonic() + LEASE_SECONDS
    while first and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        now = rivals()
        if any(now.get(file, tag) != tag for file, tag in first.items()):
            raise Busy
        first = {file: tag for file, tag in first.items() if file in now}
    for file, tag in first.items():
        if not _write_if(file, tag, REVOKED) and file.is_file():
            raise Busy
        remove(file)


def _read(file: Location) -> tuple[bytes, str]:
    if isinstance(file, S3Path):
        return file.read_tagged()
    content = file.read_bytes()
    return content, content.hex()


def _write_if(file: Location, tag: str, content: bytes) -> bool:
    if isinstance(file, S3Path):
        return file.write_if(tag, content)
    # A disk without locks has no such single step, but this at least never creates the file.
    with suppress(FileNotFoundError), file.open("r+b") as handle:
        if handle.read().hex() == tag:
            handle.seek(0)
            handle.write(content)
            return True
    return False
