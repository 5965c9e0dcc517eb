"""Running the tiles of a search, and merging their pairs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from pairmine.mining import tiles
from pairmine.mining.edges import Edges
from pairmine.mining.tiles import Collector, Comparison, Job
from pairmine.runtime.checkpoints import Arrays
from pairmine.runtime.machine import spans
from pairmine.runtime.progress import track

T = TypeVar("T")


def run_tiles(
    job: Job,
    stage: Any,
    plan: Callable[[T], tuple[np.ndarray, Iterable[Comparison]]],
    tasks: Sequence[T],
    above: float,
    count: int | None,
) -> Edges:
    """Run the tiles and merge their pairs. `plan` gives a tile's rows and what they meet."""

    def run(task: T) -> Arrays:
        with job.kernels.working():
            return vars(tiles.pairs_above(job, *plan(task), above, count))

    found = Collector(above, count, job.budget)
    with track("Mining pairs", len(tasks)) as advance:
        for edges in job.runner.map((stage, above, count), run, tasks):
            found.add(Edges(**edges))
            advance(1)
            if found.unbeatable:
                break
    return found.result()


def run_neighbour_tiles(
    job: Job,
    stage: Any,
    queries: np.ndarray,
    comparisons: Callable[[np.ndarray], Iterable[Comparison]],
    k: int,
    most: int,
) -> Edges:
    """Find neighbours for runs of at most `most` queries."""

    def run(span: slice) -> Arrays:
        rows = queries[span]
        with job.kernels.working():
            return vars(tiles.nearest(job, rows, comparisons(rows), k))

    size = max(1, min(most, (1 << 20) // k, max(-(-len(queries) // 4), 200)))
    parts, tasks = [], spans(len(queries), size)
    with track("Mining neighbours", len(tasks)) as advance:
        for edges in job.runner.map((stage, queries, k), run, tasks):
            parts.append(Edges(**edges))
            advance(1)
    return Edges.join(parts).unique()
