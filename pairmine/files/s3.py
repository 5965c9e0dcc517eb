"""`s3://` addresses, with as much of pathlib's interface as pairmine uses."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlencode

from pairmine.errors import PairmineError


@dataclass(frozen=True)
class S3Path:
    key: PurePosixPath  # the bucket comes first
    options: str = ""  # the query of a pyarrow address, such as "region=eu-west-1"

    @staticmethod
    def parse(address: str) -> "S3Path":
        """`address` is what follows the scheme."""
        key, _, options = address.lstrip("/").partition("?")
        if ":" in key.partition("/")[0]:
            raise PairmineError(
                "An s3:// address takes no credentials or port. Set AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL instead."
            )
        if len(PurePosixPath(key).parts) < 2:
            raise PairmineError(f"s3://{key} is a whole bucket. Give a path inside it.")
        # Carried in the path, so that a cluster's workers reach the same server.
        server = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if server and "endpoint_override" not in options:
            options = "&".join(filter(None, [options, urlencode({"endpoint_override": server})]))
        return S3Path(PurePosixPath(key), options)

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "S3Path":
        return replace(self, key=self.key.parent)

    @property
    def system(self) -> Any:
        return _file_system(self.key.parts[0], self.options)

    def with_name(self, name: str) -> "S3Path":
        return self.parent / name

    def resolve(self) -> "S3Path":
        return self

    def is_file(self) -> bool:
        return self.system.get_file_info(str(self.key)).is_file

    def is_dir(self) -> bool:
        """Only files count, since the markers that stand for folders can outlive them."""
        return any(self.files())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder is there once it holds a file."""

    def files(self) -> Iterator[str]:
        """The files at any depth, relative to this folder."""
        from pyarrow.fs import FileSelector

        everything = FileSelector(str(self.key), allow_not_found=True, recursive=True)
        for entry in self.system.get_file_info(everything):
            if entry.is_file:
                yield str(PurePosixPath(entry.path).relative_to(self.key))

    def read_bytes(self) -> bytes:
        with self.system.open_input_file(str(self.key)) as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        with self.system.open_output_stream(str(self.key), compression=None) as file:
            file.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            self.system.delete_file(str(self.key))

    def copy(self, target: "S3Path") -> None:
        """Within the server, so no byte passes through this machine."""
        self.system.copy_file(str(self.key), str(target.key))

    def upload(self, file: Path) -> None:
        from pyarrow.fs import copy_files

        copy_files(str(file.resolve()), str(self.key), destination_filesystem=self.system)


@cache
def _file_system(bucket: str, options: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(f"s3://{bucket}?{options}")[0]
