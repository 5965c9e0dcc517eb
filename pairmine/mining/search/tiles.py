"""A tile: a pure function from blocks of rows to pairs. Both engines are lists of tiles.

It is written once, against a back end, and its tensors stay on the back end's device until only
the wanted pairs are left.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pairmine.mining.budget import Budget
from pairmine.mining.edges import TIE, Edges
from pairmine.mining.options import Options
from pairmine.mining.search.backend import Backend, Product
from pairmine.mining.search.codes import CodeScreen, Part, PlainScreen
from pairmine.runtime.checkpoints import Arrays
from pairmine.runtime.machine import spans
from pairmine.runtime.progress import track
from pairmine.runtime.runner import Runner, Workers
from pairmine.store import Vectors
from pairmine.store.sorting import run_starts, stable_order

MIXED = -1
RESCORE_AFTER = 1 << 15

T = TypeVar("T")
# Rows of a block, and the queries to compare with them, as places among the tile's own rows.
Comparison = tuple[np.ndarray, np.ndarray]
# For each pair: its place among the tile's rows, its partner's row, and their cosine.
Hits = tuple[Tensor, ...]


@dataclass(frozen=True)
class Job:
    """What every tile of a run shares. `labels` are class numbers."""

    vectors: Vectors
    labels: np.ndarray
    options: Options
    screen: PlainScreen | CodeScreen
    budget: Budget
    backend: Backend
    runner: Runner

    def here(self) -> "Job":
        """The job on this machine's cores and with no checkpoints, for work too small to send."""
        workers = Workers()
        workers.cores = self.runner.workers.cores
        return replace(self, runner=Runner(workers))


@dataclass(frozen=True)
class Blocks:
    """Rows ordered by inverted list and class, and cut up so that same-class work is skipped."""

    order: np.ndarray  # row numbers, block after block
    starts: np.ndarray  # where each block starts in `order`, and the end
    labels: np.ndarray  # each block's one class, or MIXED
    lists: np.ndarray

    @staticmethod
    def build(
        rows: np.ndarray, labels: np.ndarray, lists: np.ndarray, *, fewest: int, most: int
    ) -> "Blocks":
        """Give a class its own blocks in a list where it has `fewest` rows; pool the others.

        `labels` and `lists` hold one value for each of `rows`. No block exceeds `most` rows.
        """
        classes = np.int64(labels.max()) + 1
        keys = lists * classes + labels
        order = stable_order(keys)
        keys = keys[order]
        sizes = np.diff(run_starts(keys))
        pooled = np.repeat(sizes < fewest, sizes)
        keys = lists[order] * (classes + 1) + np.where(pooled, classes, labels[order])
        regrouped = stable_order(keys)
        order, runs = order[regrouped], run_starts(keys[regrouped])
        cuts = [
            np.linspace(start, stop, -((start - stop) // most), endpoint=False).astype(np.int64)
            if stop - start > most
            else [start]
            for start, stop in zip(runs[:-1].tolist(), runs[1:].tolist(), strict=True)
        ]
        starts = np.concatenate([*cuts, [len(rows)]])
        # Pooled rows are still sorted by class, so a block's two ends tell whether it is pure.
        first, last = order[starts[:-1]], order[starts[1:] - 1]
        pure = np.where(labels[first] == labels[last], labels[first], MIXED)
        return Blocks(rows[order].astype(np.int32), starts, pure, lists[first])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, block: int) -> np.ndarray:
        return self.order[self.starts[block] : self.starts[block + 1]]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)


class Tile:
    """Its own rows on the device, each with a floor: the cosine that its pairs must reach."""

    def __init__(self, job: Job, rows: np.ndarray, floor: float, k: int = 0) -> None:
        """With `k`, each row's floor is its k-th best cosine so far, and `floor` until then."""
        self.job, self.backend, self.floor, self.k = job, job.backend, floor, k
        self.rows = self.backend.put(rows)
        self.labels = self.backend.gather(job.labels, self.rows)
        self.left = job.screen.take(self.backend, self.rows)
        self.floors = self.backend.put(np.full(len(rows), floor, np.float32))
        self.limits = job.screen.limits(self.backend, self.rows, self.floors)

    def hits(self, comparisons: Iterable[Comparison]) -> Iterator[Hits]:
        """The cross-class pairs that reach their floors, in batches."""
        backend, screen = self.backend, self.job.screen
        nothing = self.rows[:0], self.rows[:0]
        waiting, size, batch = [nothing], 0, max(RESCORE_AFTER, self.k * len(self.rows))
        for members, visitors in comparisons:
            block, queries = backend.put(members), backend.put(visitors)
            floor = float(backend.gather(self.floors, queries).min()) if self.k else self.floor
            right, bias = screen.take(backend, block), screen.bias(backend, block, floor)
            product = backend.multiply(right, bias, len(visitors))
            sets_floors = floor == self.floor and 0 < self.k < len(members)
            step = partial(self._screen, product, block, queries, sets_floors)
            for candidates in backend.in_spans(len(visitors), len(members), step):
                waiting.append(candidates)
                if (size := size + candidates[0].numel()) >= batch:
                    yield self._rescore(*_joined(waiting))
                    waiting, size = [nothing], 0
        yield self._rescore(*_joined(waiting))

    def raise_floors(self, places: Tensor, cosines: Tensor) -> None:
        backend, places = self.backend, places.long()
        floors = backend.gather(self.floors, places).maximum(cosines)
        limits = self.job.screen.limits(backend, backend.gather(self.rows, places), floors)
        self.floors.scatter_(0, places, floors)
        self.limits.scatter_(0, places, limits)

    def edges(self, hits: Hits) -> Edges:
        places, partners, cosines = hits
        return Edges(*(each.cpu().numpy() for each in (self.rows[places], partners, cosines)))

    def _screen(
        self, product: Product, block: Tensor, queries: Tensor, sets_floors: bool, span: slice
    ) -> tuple[Tensor, Tensor]:
        gather, places = self.backend.gather, queries[span]
        scores = product(gather(self.left, places))
        if sets_floors:
            blind = gather(self.floors, places) == self.floor
            self._first_floors(block, *_kept(blind, places, scores))
        rows, columns = self.backend.select(scores, gather(self.limits, places))
        return gather(places, rows), gather(block, columns)

    def _first_floors(self, block: Tensor, places: Tensor, scores: Tensor) -> None:
        """A cosine that `k` of the block reach for each row, so that not all need rescoring."""
        gather, k = self.backend.gather, self.k
        alike = gather(self.labels, places)[:, None] == gather(self.job.labels, block)
        top, columns = scores.masked_fill_(alike, -torch.inf).topk(k, sorted=False)
        rows = gather(self.rows, places).repeat_interleave(k)
        true = self.backend.cosines(self.job.vectors, rows, gather(block, columns.ravel()))
        self.raise_floors(places, true.view(-1, k).where(top > -torch.inf, -1).amin(dim=1))

    def _rescore(self, places: Tensor, partners: Tensor) -> Hits:
        gather = self.backend.gather
        cross = gather(self.labels, places) != gather(self.job.labels, partners)
        places, partners = _kept(cross, places, partners)
        cosines = self.backend.cosines(self.job.vectors, gather(self.rows, places), partners)
        return _kept(cosines >= gather(self.floors, places), places, partners, cosines)


def pairs_above(
    job: Job,
    stage: Any,
    plan: Callable[[T], tuple[np.ndarray, Iterable[Comparison]]],
    tasks: Sequence[T],
    above: float,
    count: int | None,
) -> Edges:
    """The cross-class pairs above a cosine, or the closest `count` of them.

    Each of `tasks` is a tile, and `plan` gives its rows and what they are compared with.
    """

    def run(task: T) -> Edges:
        rows, comparisons = plan(task)
        tile = Tile(job, rows, above)
        return _merged(map(tile.edges, tile.hits(comparisons)), above, count, job.budget)

    with closing(_run(job, "Mining pairs", (stage, above, count), run, tasks)) as results:
        return _settled(_merged(results, above, count, job.budget), count, job.budget)


def nearest(
    job: Job,
    stage: Any,
    queries: np.ndarray,
    plan: Callable[[np.ndarray], Iterable[Comparison]],
    k: int,
    most: int,
) -> Edges:
    """From each query (i) to its `k` nearest other-class rows (j) among those that `plan` gives.

    A tile is a run of at most `most` queries.
    """

    def run(span: slice) -> Edges:
        tile, best = Tile(job, queries[span], -1, k), list[Hits]()
        for hits in tile.hits(plan(queries[span])):
            places, _, cosines = hits = _joined([*best, hits])
            ranks = job.backend.ranks(places, cosines)
            tile.raise_floors(*_kept(ranks == k - 1, places, cosines))
            best = [_kept(ranks < k, *hits)]
        return tile.edges(*best)

    tasks = spans(len(queries), max(1, min(most, (1 << 20) // k, max(-(-len(queries) // 4), 200))))
    results = _run(job, "Mining neighbours", (stage, queries, k), run, tasks)
    return Edges.join(list(results)).unique()


def tile_rows(rows: int) -> int:
    """The rows of one tile in a pass over all. Tiles grow both in size and in number."""
    return max(4096, int(32 * np.sqrt(rows)))


def in_parts(job: Job, stage: Any, encode: Callable[[slice], Arrays]) -> list[Part]:
    """The codes of all rows, a tile at a time."""
    rows, parts = len(job.vectors), []
    with track("Compressing rows", rows) as advance:
        for part in job.runner.map_lazily(stage, encode, spans(rows, tile_rows(rows))):
            parts.append(part)
            advance(len(part["codes"]))
    return parts


def _run(
    job: Job, title: str, stage: Any, tile: Callable[[T], Edges], tasks: Sequence[T]
) -> Generator[Edges]:
    def on_device(task: T) -> Arrays:
        with job.backend.working():
            return vars(tile(task))

    with track(title, len(tasks)) as advance:
        for arrays in job.runner.map(stage, on_device, tasks):
            advance(1)
            yield Edges(**arrays)


def _merged(batches: Iterable[Edges], above: float, count: int | None, budget: Budget) -> Edges:
    """The pairs above a cosine, in bounded memory. The closest `count` are sure to be kept.

    They are left unsorted, and perhaps with repeats.
    """
    parts, size = [], 0
    for edges in batches:
        parts.append(edges[edges.cosine > np.float64(above)])
        if (size := size + len(parts[-1])) > 2 * (count or budget.pairs):
            parts = [Edges.join(parts)]  # frees the pieces before the sort
            parts = [_settled(parts.pop(), count, budget)]
            if (size := len(parts[0])) == count:
                above = float(np.nextafter(parts[0].cosine.min(), np.float32(-2)))
        if count and size >= count and above >= 1 - TIE:  # duplicates, which the rest can only tie
            break
    return Edges.join(parts)


def _settled(edges: Edges, count: int | None, budget: Budget) -> Edges:
    edges = edges.unordered()
    budget.require_pairs(0 if count else len(edges))
    return edges.closest(count or len(edges))


def _joined(parts: Sequence[Hits]) -> Hits:
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def _kept(mask: Tensor, *columns: Tensor) -> Hits:
    places = mask.nonzero()[:, 0]
    return tuple(column.index_select(0, places) for column in columns)
