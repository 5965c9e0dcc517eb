"""The process on the cluster that plans a job's tiles and merges their results."""

import logging
from collections.abc import Callable
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

import ray

from pairmine.runtime import progress
from pairmine.runtime.cluster.pool import hired
from pairmine.runtime.cluster.worker import Worker, settle_in
from pairmine.runtime.runner import Workers

R = TypeVar("R")


class Planner(Worker):
    """On a small cluster it is also one of the workers, in another thread."""

    def __init__(self) -> None:
        super().__init__()
        self._messages: SimpleQueue[logging.LogRecord] = SimpleQueue()
        self._bars = progress.Recorder()
        handler = QueueHandler(self._messages)
        handler.addFilter(lambda _: progress.display.get() is not None)  # not a tile's messages
        logging.getLogger("pairmine").addHandler(handler)

    def plan(self, job: Callable[[Workers], R], device: str, folder: Path, mark: Path | None) -> R:
        settle_in(folder, mark)
        context = ray.get_runtime_context()
        itself = context.current_actor if context.get_assigned_resources().get("CPU") else None
        # Hired first, so that they load their libraries while this process does.
        with hired(device, folder, mark, itself) as workers:
            import torch

            torch.get_num_threads()
            torch.set_num_threads(workers.cores)
            progress.display.set(self._bars)
            return job(workers)

    def news(self) -> tuple[list[str], progress.State]:
        """The messages since the last call, and the progress bars."""
        waiting = range(self._messages.qsize())
        return [self._messages.get().getMessage() for _ in waiting], self._bars.state()
