"""A real Ray cluster and a real S3 server on this machine, which contact no other address."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

TOKEN = secrets.token_hex()
# Without the last, the AWS library would ask a metadata address for its region.
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def ray_cluster(nodes: int = 2) -> Iterator[Any]:
    """A `ray.cluster_utils.Cluster` of one-CPU nodes. Processes started meanwhile can join it."""
    from ray.cluster_utils import Cluster

    from pairmine.runtime.cluster.driver import loopback_only

    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
    # An s3:// address that came without its server must fail here, and not reach Amazon's.
    nowhere = {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{free_ports(1)[0]}"}
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, token | nowhere | S3_ENVIRONMENT | {"RAY_TMPDIR": folder}),
        loopback_only(),
    ):
        cluster = Cluster()
        try:
            # The head has the most memory, so it gets the planner.
            notice_losses = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}
            add_node(cluster, memory=8 << 30, include_dashboard=False, _system_config=notice_losses)
            for _ in range(nodes - 1):
                add_node(cluster)
            yield cluster
        finally:
            cluster.shutdown()


def add_node(cluster: Any, **options: Any) -> Any:
    defaults = {"num_cpus": 1, "memory": 4 << 30, "object_store_memory": 1 << 30}
    return cluster.add_node(**defaults | options)


@contextmanager
def s3_server(bucket: str) -> Iterator[dict[str, str]]:
    """SeaweedFS. Yields the environment variables with which s3:// means this server."""
    from pyarrow.fs import S3FileSystem

    roles = [
        f"{role}.port{grpc}"
        for role in ("s3", "master", "volume", "filer")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(roles, free_ports(len(roles)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def is_up() -> bool:
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
            system = S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
            system.create_dir(bucket)
            with system.open_output_stream(f"{bucket}/first") as file:
                file.write(bytes(1 << 16))
            return True
        return False

    with (
        patch.dict(os.environ, S3_ENVIRONMENT),
        tempfile.TemporaryDirectory(prefix="weed") as folder,
    ):
        weed = [shutil.which("weed") or "weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}"]
        weed += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024"]
        weed += ["-volume.max=64", f"-filer.localSocket={folder}/f", f"-s3.localSocket={folder}/s"]
        weed += [f"-{role}={port}" for role, port in ports.items()]
        # With one volume to start with, it does not wait for more servers to join.
        environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        log = Path(folder, "log")
        with log.open("wb") as out:
            server = subprocess.Popen(weed, stdout=out, stderr=out, env=environment, cwd=folder)
        try:
            deadline = time.monotonic() + 120
            while not is_up():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.1)
            yield S3_ENVIRONMENT | {"AWS_ENDPOINT_URL_S3": endpoint}
        finally:
            server.kill()
            server.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]
