"""The user's side of a job on a cluster. It holds the options and the result, and no rows."""

import logging
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pairmine import progress
from pairmine.cluster.connection import connected
from pairmine.cluster.planner import Planner
from pairmine.cluster.workers import RETRIES, MachineLost, machines, own_errors
from pairmine.files.paths import Address, locate
from pairmine.runner import Workers

log = logging.getLogger("pairmine")

R = TypeVar("R")
NEWS_SECONDS = 0.5


def drive(job: Callable[[Workers], R], address: str, device: str, output: Address | None) -> R:
    # Ray prints its news of dead workers, and stdout is for results.
    with redirect_stdout(sys.stderr), connected(address), ExitStack() as stack, own_errors():
        roomiest = max(machines(), key=lambda node: node["Resources"].get("memory", 0))
        place = NodeAffinitySchedulingStrategy(roomiest["NodeID"], soft=True)
        # It takes no slot, since it mostly waits. Each new attempt resumes from the records.
        options = {"num_cpus": 0, "max_restarts": RETRIES, "max_task_retries": -1}
        planner: Any = ray.remote(Planner).options(
            scheduling_strategy=place, max_concurrency=2, **options
        )
        planner = planner.remote()
        stack.callback(ray.kill, planner)
        run = planner.run.options(retry_exceptions=[MachineLost])
        result = run.remote(job, device, Path.cwd(), _mark_near(output, stack))
        with progress.mirrored() as show:
            while True:
                done, _ = ray.wait([result], timeout=NEWS_SECONDS)
                messages, bars = ray.get(planner.news.remote())
                for message in messages:
                    log.warning("%s", message)
                show(bars)
                if done:
                    return ray.get(result)


def _mark_near(output: Address | None, stack: ExitStack) -> Path | None:
    """A file by which each process can tell that it sees the same disk as the user."""
    target = None if output is None else locate(output).resolve()
    if not isinstance(target, Path):
        return None
    folder = next(parent for parent in target.parents if parent.is_dir())
    mark = tempfile.NamedTemporaryFile(dir=folder, prefix=".pairmine-")  # noqa: SIM115
    return Path(stack.enter_context(mark).name)
