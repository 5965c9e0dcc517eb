"""Downloads that the processes of one machine share, so that each file is fetched once."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from pairmine.runtime.files.mapping import checksum, download, map_file
from pairmine.runtime.files.s3 import S3Path


class Downloads:
    """A private folder on the machine's own disk, for the processes that give the same `job`."""

    def __init__(self, job: str) -> None:
        self._prefix = f"pairmine-downloads-{os.getuid()}-"
        self.folder = Path(tempfile.gettempdir(), self._prefix + job)
        self._in_use: int | None = None

    def map(self, file: S3Path) -> pa.Buffer:
        if self._in_use is None:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._in_use = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
            self._sweep()
        copy = self.folder / checksum(str(file).encode())
        with copy.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not copy.exists():
                download(file, copy.with_suffix(".tmp"))
                copy.with_suffix(".tmp").replace(copy)
        return map_file(copy)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _sweep(self) -> None:
        """Delete the folders of jobs that were killed, which nobody holds a lock on."""
        for folder in self.folder.parent.glob(f"{self._prefix}*"):
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
                finally:
                    os.close(descriptor)
