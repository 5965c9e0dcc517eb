"""Downloads that the processes of one machine share, so that each file is fetched once."""

import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from pairmine.runtime.files.mapping import checksum, download, map_file
from pairmine.runtime.files.s3 import S3Path


class Downloads:
    """A private folder on the machine's own disk, for the processes that give the same `job`."""

    def __init__(self, job: str) -> None:
        self._prefix = f"pairmine-downloads-{os.getuid()}-"
        self.folder = Path(tempfile.gettempdir(), self._prefix + job)
        self._in_use: FileLock | None = None

    def map(self, file: S3Path) -> pa.Buffer:
        if self._in_use is None:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._in_use = FileLock(self.folder / f"{uuid.uuid4().hex}.user", thread_local=False)
            self._in_use.acquire()
            self._sweep()
        copy = self.folder / checksum(str(file).encode())
        with FileLock(copy.with_suffix(".lock")):
            if not copy.exists():
                download(file, copy.with_suffix(".tmp"))
                copy.with_suffix(".tmp").replace(copy)
        return map_file(copy)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _sweep(self) -> None:
        """Delete the folders of jobs that were killed, which nobody holds a lock on."""
        for folder in self.folder.parent.glob(f"{self._prefix}*"):
            with suppress(OSError):  # which includes filelock's Timeout
                for user in folder.glob("*.user"):
                    with FileLock(user, blocking=False):
                        pass
                shutil.rmtree(folder)
