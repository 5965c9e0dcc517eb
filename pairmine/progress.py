"""Progress bars that the command line shows and library calls skip."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def track(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a bar for the length of the block. Yields a function that advances it."""
    bars = display.get()
    if bars is None:
        yield lambda done: None
        return
    task = bars.add_task(description, total=total)
    try:
        yield lambda done: bars.advance(task, done)
    finally:
        bars.remove_task(task)
