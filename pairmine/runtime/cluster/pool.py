"""One long-lived Ray actor for each CPU or GPU. Ray places and restarts them, and retries tiles."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError
from ray.util import ActorPool

from pairmine.errors import PairmineError
from pairmine.runtime.cluster.worker import Worker, machine_downloads
from pairmine.runtime.runner import Workers

T = TypeVar("T")
R = TypeVar("R")
RETRIES = 3
WATCH_SECONDS = 2
VERDICT_SECONDS = 90  # longer than Ray's health checks take by default
AHEAD = 8  # tiles for each slot that may finish before an earlier one has


class MachineLost(Exception):
    """Its workers would wait for ever to be restarted, so the job resumes without them."""


class RayWorkers(Workers):
    remote = True

    def __init__(self, device: str, folder: Path, mark: Path | None, planner: Any) -> None:
        """`planner` is the calling actor, if it holds a slot and so is one of the workers."""
        self._nodes, here = machines(), ray.get_runtime_context().get_node_id()
        own = next(node for node in self._nodes if node["NodeID"] == here)
        self.cores = max(1, int(own["Resources"].get("CPU", 1)))
        cpus, gpus = ([int(n["Resources"].get(k, 0)) for n in self._nodes] for k in ("CPU", "GPU"))
        self.gpus = 0 if device == "cpu" else sum(gpus)
        if device == "cuda" and not self.gpus:
            raise PairmineError("The cluster has no GPU. Use --device cpu or auto.")
        if not (count := self.gpus or sum(cpus)):
            raise PairmineError("The cluster has no CPU to work on. Add a node with --num-cpus.")
        # Much of a tile is the host's work, so a GPU's worker runs a tile on each of its cores.
        shares = [cpu // gpu for cpu, gpu in zip(cpus, gpus, strict=True) if gpu and self.gpus]
        cores = min(shares, default=1)
        self._threads = max(1, cores)
        actor: Any = ray.remote(Worker).options(
            num_cpus=cores,
            num_gpus=min(1, self.gpus),
            max_concurrency=self._threads,
            max_restarts=-1,
            max_task_retries=RETRIES,
        )
        self.ready: list[Any] = [] if planner is None else [planner]
        self.actors = [actor.remote() for _ in range(count - len(self.ready))]
        self._slots = count * self._threads
        # Other jobs may hold some slots, so a worker gets tiles only once it has answered.
        self._starting = {each.prepare.remote(folder, mark): each for each in self.actors}

    @property
    def slots(self) -> int:
        return self._slots

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        sent, many, waiting = [ray.put(function)], length_hint(tasks), enumerate(tasks)
        finished: dict[int, R] = {}
        with own_errors(), self._losses_told_apart():
            while not (self._arrivals(0 if self.ready else WATCH_SECONDS) or self.ready):
                self._check_machines()
            # Listed once more than it has threads, a worker has its next tile at hand. Where tiles
            # are few, that would leave the last ones waiting behind others.
            turns = self._threads + (many > 2 * AHEAD * self.slots)
            pool, due, given = ActorPool(self.ready * turns), 0, 0
            while True:
                for actor in self._arrivals(0):
                    pool.push(actor)
                for task in islice(waiting, due + AHEAD * self.slots - given):
                    pool.submit(lambda actor, task: actor.run.remote(sent, *task), task)
                    given += 1
                if due == given:
                    return
                try:
                    finished.update([pool.get_next_unordered(WATCH_SECONDS)])
                except TimeoutError:
                    self._check_machines()
                while due in finished:
                    yield finished.pop(due)
                    due += 1

    def _arrivals(self, patience: float) -> list[Any]:
        if not self._starting:
            return []
        ray.wait(list(self._starting), timeout=patience)
        answers, _ = ray.wait(list(self._starting), num_returns=len(self._starting), timeout=0)
        ray.get(answers)
        arrived = [self._starting.pop(answer) for answer in answers]
        self.ready += arrived
        return arrived

    @contextmanager
    def _losses_told_apart(self) -> Iterator[None]:
        """A tile uses up its retries on a lost machine before Ray declares the machine dead."""
        try:
            yield
        except RayActorError:
            for _ in range(VERDICT_SECONDS // WATCH_SECONDS):
                self._check_machines()
                time.sleep(WATCH_SECONDS)
            raise

    def _check_machines(self) -> None:
        if {node["NodeID"] for node in self._nodes} - {node["NodeID"] for node in machines()}:
            raise MachineLost


@contextmanager
def hired(device: str, folder: Path, mark: Path | None, planner: Any) -> Iterator[RayWorkers]:
    workers = RayWorkers(device, folder, mark, planner)
    try:
        yield workers
    except MachineLost:
        # The next attempt needs their slots. Otherwise they end with the planner.
        for actor in workers.actors:
            ray.kill(actor)
        workers.ready.clear()
        raise
    finally:
        if tidied := [each.tidy.remote() for each in workers.ready]:
            ray.wait(tidied, num_returns=len(tidied), timeout=5)
            machine_downloads().remove()


def machines() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise a user's mistake as it would be on one machine, without Ray's wrapping."""
    try:
        yield
    except (RayActorError, OutOfMemoryError) as error:
        raise ChildProcessError(
            f"A process on the cluster died {RETRIES + 1} times, perhaps for want of memory; Ray's "
            "logs say why. Finished work is kept, and the same command resumes."
        ) from error
    except RayTaskError as error:
        if isinstance(error.cause, PairmineError | OSError):
            raise error.cause from None
        raise
