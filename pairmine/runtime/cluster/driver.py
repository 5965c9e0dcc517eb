"""The user's side of a job on a cluster. It holds the options and the result, and no rows."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pairmine.errors import PairmineError
from pairmine.runtime import progress
from pairmine.runtime.cluster.planner import Planner
from pairmine.runtime.cluster.pool import RETRIES, MachineLost, machines, own_errors
from pairmine.runtime.files.paths import Address, locate
from pairmine.runtime.runner import Workers

log = logging.getLogger("pairmine")

R = TypeVar("R")
NEWS_SECONDS = 0.5
FEW_SLOTS = 8
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
CONNECT_SECONDS = 10


def drive(job: Callable[[Workers], R], address: str, device: str, output: Address | None) -> R:
    # Ray prints its news of dead workers, and stdout is for results.
    with redirect_stdout(sys.stderr), connected(address), ExitStack() as stack, own_errors():
        planner = _start_planner()
        stack.callback(ray.kill, planner)
        plan = planner.plan.options(concurrency_group="aside", retry_exceptions=[MachineLost])
        result = plan.remote(job, device, Path.cwd(), _mark_near(output, stack))
        with progress.mirrored() as show:
            while True:
                done, _ = ray.wait([result], timeout=NEWS_SECONDS)
                messages, bars = ray.get(planner.news.options(concurrency_group="aside").remote())
                for message in messages:
                    log.warning("%s", message)
                show(bars)
                if done:
                    return ray.get(result)


def _start_planner() -> Any:
    """On the machine with the most memory. If it dies, a new one resumes from the checkpoints."""
    node = max(machines(), key=lambda node: node["Resources"].get("memory", 0))
    total = ray.cluster_resources()
    # Among a few workers, one more process to start would be a large share of a short job.
    also_works = "CPU" in node["Resources"] and total["CPU"] <= FEW_SLOTS and "GPU" not in total
    options: dict[str, Any] = {
        "num_cpus": int(also_works),
        "concurrency_groups": {"aside": 2},
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
        "max_restarts": RETRIES,
        "max_task_retries": -1,
    }
    return ray.remote(**options)(Planner).remote()


def _mark_near(output: Address | None, stack: ExitStack) -> Path | None:
    """A file by which each process can tell that it sees the same disk as the user."""
    target = None if output is None else locate(output).resolve()
    if not isinstance(target, Path):
        return None
    folder = next(parent for parent in target.parents if parent.is_dir())
    mark = tempfile.NamedTemporaryFile(dir=folder, prefix=".pairmine-")  # noqa: SIM115
    return Path(stack.enter_context(mark).name)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that is on Ray already keeps its connection, and the job uses that."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address == "local":
                stack.enter_context(loopback_only())
                ray.init("local", include_dashboard=False, **QUIET)
            else:
                _join(address)
        yield


@contextmanager
def loopback_only() -> Iterator[None]:
    # Ray's ports let anyone who reaches them run code, and by default they face the network.
    # Its API server asks cloud metadata addresses who hosts it, even with statistics and the
    # dashboard off. There is no option against either.
    with (
        patch.dict(os.environ, ENVIRONMENT),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _join(address: str) -> None:
    try:
        if address != "auto":
            # Ray itself would go on trying for many minutes.
            head = urlsplit(address if "://" in address else f"//{address}")
            if head.port is None:
                raise ValueError("it lacks a port")
            socket.create_connection((head.hostname, head.port), CONNECT_SECONDS).close()
        ray.init(address, **QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        raise PairmineError(
            f"Cannot join a Ray cluster at {address!r} ({str(error).rstrip('.')}). Give its head's "
            "HOST:PORT, or auto on one of its machines, or local to start one here."
        ) from error
