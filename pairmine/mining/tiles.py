"""A tile: a pure function from blocks of rows to pairs. Both engines are lists of tiles."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, starmap

import numpy as np
import torch

from pairmine.mining.budget import Budget
from pairmine.mining.edges import TIE, Edges
from pairmine.mining.kernels import Kernels, Product, cosines
from pairmine.mining.screen import Screen
from pairmine.runtime.runner import Runner
from pairmine.store import Vectors

RESCORE_AFTER = 1 << 15

# Rows of a block, and the queries to compare with them, as places among the tile's own rows.
Comparison = tuple[np.ndarray, np.ndarray]
# The two rows of each pair that passed the screen.
Candidates = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Job:
    """What every tile of a run shares."""

    vectors: Vectors
    labels: np.ndarray
    screen: Screen
    budget: Budget
    kernels: Kernels
    runner: Runner

    def product(self, block: np.ndarray, floor: float, queries: int) -> Product:
        bias = self.screen.bias(block, floor)
        return self.kernels.product_with(self.screen.take(block), bias, queries)

    def rescore(self, i: np.ndarray, j: np.ndarray) -> Edges:
        """The true cosines of those candidates that differ in class."""
        cross = self.labels[i] != self.labels[j]
        i, j = i[cross], j[cross]
        return Edges(i, j, cosines(self.vectors, i, j))


def tile_rows(rows: int) -> int:
    """The rows of one tile in a pass over all. Tiles grow both in size and in number."""
    return max(4096, int(32 * np.sqrt(rows)))


class Collector:
    """Gathers pairs above a threshold, or the closest `count` of them, in bounded memory."""

    def __init__(self, above: float, count: int | None, budget: Budget) -> None:
        self.above, self.count, self.budget = above, count, budget
        self._parts: list[Edges] = []
        self._size = 0

    def add(self, edges: Edges) -> None:
        self._parts.append(edges[edges.cosine > np.float64(self.above)])
        self._size += len(self._parts[-1])
        if self._size > 2 * (self.count or self.budget.pairs):
            self.result()

    @property
    def unbeatable(self) -> bool:
        """Whether `count` duplicates are held, so that searching on could only find ties."""
        return self.count is not None and self.above >= 1 - TIE

    def parts(self) -> Edges:
        """What is held, unsorted and perhaps with repeats."""
        return Edges.join(self._parts)

    def result(self) -> Edges:
        edges, self._parts = self.parts(), []
        edges = edges.unordered()
        if self.count and len(edges) >= self.count:
            edges = edges.closest(self.count)
            self.above = float(np.nextafter(edges.cosine.min(), np.float32(-2)))
        elif not self.count:
            self.budget.require_pairs(len(edges))
        self._parts, self._size = [edges], len(edges)
        return edges


def pairs_above(
    job: Job, rows: np.ndarray, comparisons: Iterable[Comparison], above: float, count: int | None
) -> Edges:
    """The cross-class pairs above a cosine, of which only the closest `count` are sure to stay."""
    found, pending = Collector(above, count, job.budget), _Pending()
    left, limits = job.screen.take(rows).numpy(), job.screen.limits(rows, above)

    def candidates(block: np.ndarray, queries: np.ndarray) -> Iterator[Candidates]:
        product = job.product(block, above, len(queries))

        def step(span: slice) -> Candidates:
            places = queries[span]
            scores = product(torch.from_numpy(left.take(places, axis=0)))
            hits, columns = job.kernels.at_least(scores, limits[places])
            return rows[places[hits]], block[columns]

        return job.kernels.in_spans(len(queries), len(block), step)

    for i, j in chain.from_iterable(starmap(candidates, comparisons)):
        pending.add(i, j)
        if pending.size >= RESCORE_AFTER:
            found.add(job.rescore(*pending.pop()))
            if found.unbeatable:
                break
    found.add(job.rescore(*pending.pop()))
    return found.parts()


def nearest(job: Job, rows: np.ndarray, comparisons: Iterable[Comparison], k: int) -> Edges:
    """For each of `rows`, its `k` nearest other-class rows among those it is compared with.

    The result runs from a row (i) to its neighbours (j).
    """
    best, pending = Edges.join([]), _Pending()
    floors = np.full(len(rows), -1, np.float32)  # each row's k-th best cosine so far
    left = job.screen.take(rows).numpy()

    def candidates(block: np.ndarray, queries: np.ndarray) -> Iterator[Candidates]:
        product = job.product(block, float(floors[queries].min()), len(queries))

        def step(span: slice) -> Candidates:
            places = queries[span]
            scores = product(torch.from_numpy(left.take(places, axis=0)))
            if len(block) > k and (blind := np.flatnonzero(floors[places] == -1)).size:
                floors[places[blind]] = _first_floors(
                    job, rows[places[blind]], block, scores[blind], k
                )
            limits = job.screen.limits(rows[places], floors[places])
            hits, columns = job.kernels.at_least(scores, limits)
            return places[hits], block[columns]

        return job.kernels.in_spans(len(queries), len(block), step)

    def merged() -> Edges:
        places, partners = pending.pop()
        cross = job.labels[rows[places]] != job.labels[partners]
        places, partners = places[cross], partners[cross]
        new = Edges(places, partners, cosines(job.vectors, rows[places], partners))
        edges = Edges.join([best, new[new.cosine >= floors[places]]])
        ranks = edges.ranks()
        last = edges[ranks == k - 1]
        floors[last.i] = np.maximum(floors[last.i], last.cosine)
        return edges[ranks < k]

    for places, partners in chain.from_iterable(starmap(candidates, comparisons)):
        pending.add(places, partners)
        if pending.size >= max(RESCORE_AFTER, k * len(rows)):
            best = merged()
    best = merged()
    return Edges(rows[best.i], best.j, best.cosine)


def _first_floors(
    job: Job, rows: np.ndarray, block: np.ndarray, scores: torch.Tensor, k: int
) -> np.ndarray:
    """A cosine that `k` of the block reach for each row, so that not all need rescoring."""
    left, right = (torch.from_numpy(job.labels[part]).to(scores.device) for part in (rows, block))
    top, columns = scores.masked_fill_(left[:, None] == right, -torch.inf).topk(k, sorted=False)
    true = cosines(job.vectors, np.repeat(rows, k), block[columns.cpu().numpy().ravel()])
    return np.where(top.isfinite().all(dim=1).cpu().numpy(), true.reshape(-1, k).min(axis=1), -1)


class _Pending:
    """Candidates that wait to be rescored together."""

    def __init__(self) -> None:
        self._parts = [np.empty((2, 0), np.int32)]
        self.size = 0

    def add(self, i: np.ndarray, j: np.ndarray) -> None:
        if len(i):
            self._parts.append(np.stack([i, j]))
            self.size += len(i)

    def pop(self) -> tuple[np.ndarray, np.ndarray]:
        i, j = np.concatenate(self._parts, axis=1)
        self._parts, self.size = self._parts[:1], 0
        return i, j
