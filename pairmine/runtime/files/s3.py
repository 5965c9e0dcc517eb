"""`s3://` addresses, with as much of pathlib's interface as pairmine uses.

No library would do. cloudpathlib 0.26 has neither ranged reads nor conditional writes, and the s3fs
beneath universal_pathlib holds the user's botocore to a range of three patch releases.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, urlencode

from pairmine.errors import PairmineError

Confirm = Callable[[], None]  # raises unless the right to write still holds
CONFIRM_SECONDS = 1.0
PART_BYTES = 64 << 20  # it grows by itself where 10,000 parts would not do
PARTS_AT_ONCE = 4
ERRORS = {404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}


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

    def read_tagged(self) -> tuple[bytes, str]:
        """The content, and a tag that changes with it."""
        with _client(self) as client:
            answer = client.get_object(**self._place)
            return answer["Body"].read(), answer["ETag"]

    def write_if(self, tag: str, content: bytes) -> bool:
        """Write only over the content that `tag` stands for. The server decides, in one step."""
        with suppress(FileNotFoundError, FileExistsError), _client(self) as client:
            client.put_object(**self._place, Body=content, IfMatch=tag)
            return True
        return False

    def copy(self, target: "S3Path", confirm: Confirm | None = None) -> None:
        """Within the server, so no byte passes through this machine."""
        with _client(self) as client:
            client.copy(self._place, **target._place, **_transfer(confirm))

    def upload(self, file: Path, confirm: Confirm | None = None) -> None:
        with _client(self) as client:
            client.upload_file(str(file), **self._place, **_transfer(confirm))

    @property
    def _place(self) -> dict[str, str]:
        return {"Bucket": self.key.parts[0], "Key": "/".join(self.key.parts[1:])}


def _transfer(confirm: Confirm | None) -> dict[str, Any]:
    """Options for a transfer in parts, which is abandoned unseen if `confirm` raises meanwhile."""
    from boto3.s3.transfer import TransferConfig

    confirmed_at = -math.inf

    def on_progress(_: int) -> None:
        nonlocal confirmed_at
        # The wall clock, since it alone runs on while a laptop sleeps.
        if confirm and abs(time.time() - confirmed_at) >= CONFIRM_SECONDS:
            confirmed_at = time.time()
            confirm()

    on_progress(0)
    config = TransferConfig(PART_BYTES, PARTS_AT_ONCE, PART_BYTES)
    return {"Config": config, "Callback": on_progress}


@contextmanager
def _client(path: S3Path) -> Iterator[Any]:
    """boto3, for what pyarrow lacks: conditional writes, and copies of more than 5 GiB."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield _connect(path.system.region, path.options)
    except (Boto3Error, BotoCoreError, ClientError) as error:
        answer = error.response if isinstance(error, ClientError) else {}
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
        raise ERRORS.get(status, OSError)(f"{path}: {error}") from error


@cache
def _connect(region: str, options: str) -> Any:
    import boto3
    from botocore.config import Config

    given = dict(parse_qsl(options))
    if (server := given.get("endpoint_override")) and "://" not in server:
        server = f"{given.get('scheme', 'https')}://{server}"
    config = Config(
        retries={"mode": "standard"},
        max_pool_connections=64,
        # Many servers other than Amazon's have neither names for buckets nor its newer checksums.
        s3={"addressing_style": "path" if server else "auto"},
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    verify = given.get("tls_ca_file_path") or given.get("tls_ca_dir_path")
    return boto3.Session().client(
        "s3", region or None, endpoint_url=server, verify=verify, config=config
    )


@cache
def _file_system(bucket: str, options: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(f"s3://{bucket}?{options}")[0]
