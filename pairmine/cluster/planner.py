"""The process on the cluster that plans a job's tiles and merges their results."""

import logging
from collections.abc import Callable
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

import ray

from pairmine import progress
from pairmine.cluster.workers import hired, machines, settle_in
from pairmine.devices import spare_the_collector
from pairmine.runner import Workers

R = TypeVar("R")


class Planner:
    def __init__(self) -> None:
        self._messages: SimpleQueue[logging.LogRecord] = SimpleQueue()
        self._bars = progress.Recorder()
        spare_the_collector()
        logging.getLogger("pairmine").addHandler(QueueHandler(self._messages))

    def run(self, job: Callable[[Workers], R], device: str, folder: Path, mark: Path | None) -> R:
        settle_in(folder, mark)
        # Hired first, so that they load their libraries while this process does.
        with hired(device, folder, mark) as workers:
            import torch

            here = ray.get_runtime_context().get_node_id()
            node = next(node for node in machines() if node["NodeID"] == here)
            torch.get_num_threads()
            torch.set_num_threads(max(1, int(node["Resources"].get("CPU", 1))))
            progress.display.set(self._bars)
            return job(workers)

    def news(self) -> tuple[list[str], progress.State]:
        """The messages since the last call, and the progress bars."""
        waiting = range(self._messages.qsize())
        return [self._messages.get().getMessage() for _ in waiting], self._bars.state()
