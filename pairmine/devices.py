"""Where the arithmetic runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from pairmine.errors import PairmineError, require_choice

T = TypeVar("T")
R = TypeVar("R")


def resolve_device(name: str) -> torch.device:
    require_choice("device", name, ("auto", "cpu", "cuda"))
    if name == "cpu":
        return torch.device("cpu")
    if name == "cuda" and not torch.cuda.is_available():
        raise PairmineError("torch sees no CUDA GPU here. Use --device cpu or auto.")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def map_on_cores(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` with one single-threaded worker per core, in order and with little read-ahead.

    Whole items per core beat threaded kernels here, since the work between the matrix products
    (gathering, selecting, sorting) is serial in numpy and torch.
    """
    cores = torch.get_num_threads()
    if cores == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(cores, initializer=_use_one_core)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _use_one_core() -> None:
    # Reading first runs torch's lazy set-up for this thread, which would undo the setting later.
    torch.get_num_threads()
    torch.set_num_threads(1)


def spans(total: int, size: int) -> list[slice]:
    """`range(total)` cut into equal runs of at most `size`."""
    count = -(-total // size)
    return [slice(total * k // count, total * (k + 1) // count) for k in range(count)]
