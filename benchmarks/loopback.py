"""A real Ray cluster and a real S3 server on this machine, which contact no other address."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pairmine.cluster.connection import LOOPBACK_ONLY

# Without the last, the AWS library would ask a metadata address for its region.
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class RayCluster:
    """Nodes of one CPU each, started as a user would start them. The first is the head."""

    def __init__(self, stack: ExitStack, nodes: int) -> None:
        self._stack, (port,) = stack, free_ports(1)
        self.address = f"127.0.0.1:{port}"
        # Short, since Ray puts sockets in it.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        # Where it finds no such file, Ray's head asks cloud metadata addresses who hosts it.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.nodes: list[subprocess.Popen] = []
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"]
        # The planner goes to the node with the most memory. A lost node is noticed sooner.
        quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
        head += [f"--temp-dir={self.folder}", f"--system-config={json.dumps(quick)}"]
        self._start([*head, f"--memory={8 << 30}"])
        for _ in range(nodes - 1):
            self.add_node()

    def add_node(self) -> None:
        self._start([f"--address={self.address}", f"--memory={4 << 30}"])

    def _start(self, options: list[str]) -> None:
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
        ray += ["--num-gpus=0", "--node-ip-address=127.0.0.1", f"--object-store-memory={1 << 30}"]
        ray += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        environment = LOOPBACK_ONLY | S3_ENVIRONMENT | {"HOME": str(self.folder)}
        log = self.folder / f"node-{len(self.nodes)}.log"
        server = _serving([*ray, *options], log, environment, lambda: "--block" in log.read_text())
        self.nodes.append(self._stack.enter_context(server))


@contextmanager
def ray_cluster(nodes: int = 2) -> Iterator[RayCluster]:
    """A process that joins it needs `LOOPBACK_ONLY` in its environment."""
    with ExitStack() as stack:
        yield RayCluster(stack, nodes)


@contextmanager
def s3_server(bucket: str) -> Iterator[str]:
    """SeaweedFS's address. A client needs `S3_ENVIRONMENT`."""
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

    with tempfile.TemporaryDirectory(prefix="weed") as folder:
        weed = [shutil.which("weed") or "weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}"]
        weed += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024"]
        weed += ["-volume.max=64", f"-filer.localSocket={folder}/f", f"-s3.localSocket={folder}/s"]
        weed += [f"-{role}={port}" for role, port in ports.items()]
        with _serving(weed, Path(folder, "log"), S3_ENVIRONMENT, is_up):
            yield endpoint


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def kill_all(leader: subprocess.Popen) -> None:
    """Every process that it started, as a power cut would."""
    for pid in session_of(leader):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    leader.wait()


def session_of(leader: subprocess.Popen) -> list[int]:
    members = []
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with suppress(ProcessLookupError):
            members += [pid] * (os.getsid(pid) == leader.pid)
    return members


@contextmanager
def _serving(
    command: list[str], log: Path, environment: dict[str, str], is_up: Callable[[], bool]
) -> Iterator[subprocess.Popen]:
    environment = os.environ | environment | {"PYTHONUNBUFFERED": "1"}
    with log.open("wb") as out:
        server = subprocess.Popen(
            command, stdout=out, stderr=out, env=environment, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 120
        while not is_up():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        yield server
    finally:
        kill_all(server)
