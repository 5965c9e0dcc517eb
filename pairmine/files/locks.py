"""One writer at a time. A lock never outlives its holder, however that ends."""

import errno
import fcntl
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pairmine.files.paths import Location, children, remove, write_whole

LOCK = "lock"  # the names of a lock's files start with this
BEAT_SECONDS = 2.0
LEASE_SECONDS = 15.0


class Busy(Exception):
    """Another process holds the lock."""


@contextmanager
def locked(folder: Location) -> Iterator[Callable[[], None]]:
    """Lock `folder`, creating it. Yields a function that raises `Busy` if the lock was lost."""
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
    # The last holder deletes the file and its folder, perhaps between any two of these steps.
    for attempts_left in reversed(range(20)):
        with ExitStack() as stack:
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                handle = stack.enter_context(file.open("ab"))
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_current = file.stat().st_ino == os.fstat(handle.fileno()).st_ino
            except (FileNotFoundError, FileExistsError):
                if not attempts_left:
                    raise
                continue
            except BlockingIOError:
                break
            if is_current:
                stack.callback(file.unlink, missing_ok=True)
                yield
                return
    raise Busy


@contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """Each claimant keeps rewriting a file of its own, and wins if no other such file changes.

    That needs no clocks to agree, and nothing of the server but that it lists what was written.
    """
    mine, done = folder / f"{LOCK}-{uuid.uuid4().hex}", threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OSError):
                if not mine.is_file():
                    return
                write_whole(mine, uuid.uuid4().bytes)

    def rivals() -> dict[Location, bytes]:
        beats = {}
        for file in children(folder):
            if re.fullmatch(f"{LOCK}-[0-9a-f]+", file.name) and file != mine:
                with suppress(FileNotFoundError):
                    beats[file] = file.read_bytes()
        return beats

    def confirm() -> None:
        if not mine.is_file():
            raise Busy

    write_whole(mine, b"new")
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        first, deadline = rivals(), time.monotonic() + LEASE_SECONDS
        while first and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            now = rivals()
            if any(now.get(file, beat) != beat for file, beat in first.items()):
                raise Busy
            first = {file: beat for file, beat in first.items() if file in now}
        for file in first:
            remove(file)
        yield confirm
    finally:
        done.set()
        heart.join()
        with suppress(OSError):
            remove(mine)
