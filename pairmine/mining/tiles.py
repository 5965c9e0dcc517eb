"""A tile: a pure function from blocks of rows to pairs. Both engines are lists of tiles."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from pairmine.devices import spans
from pairmine.mining.budget import Budget
from pairmine.mining.edges import TIE, Edges
from pairmine.mining.kernels import at_least, cosines
from pairmine.mining.screen import Screen
from pairmine.store import Vectors

# Scores per product: large enough to hide Python, small enough to stay in the cache.
PRODUCT_SCORES = 1 << 20
RESCORE_AFTER = 1 << 15

# Rows of a block, and the queries to compare with them.
Comparison = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Job:
    """What every tile of a run shares."""

    vectors: Vectors
    labels: np.ndarray
    screen: Screen
    budget: Budget

    def rescore(self, i: np.ndarray, j: np.ndarray) -> Edges:
        """The true cosines of those candidates that differ in class."""
        cross = self.labels[i] != self.labels[j]
        i, j = i[cross], j[cross]
        return Edges(i, j, cosines(self.vectors, i, j))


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
    job: Job, comparisons: Iterable[Comparison], above: float, count: int | None
) -> Edges:
    """The cross-class pairs above a cosine, of which only the closest `count` are sure to stay."""
    found, pending = Collector(above, count, job.budget), _Pending()
    for block, queries in comparisons:
        product = job.screen.product(block, above)
        limits = job.screen.limits(queries, above)
        for span in spans(len(queries), PRODUCT_SCORES // len(block)):
            rows, columns = at_least(product(job.screen.take(queries[span])), limits[span])
            pending.add(queries[span][rows], block[columns])
            if pending.size >= RESCORE_AFTER:
                found.add(job.rescore(*pending.pop()))
                if found.unbeatable:
                    return found.parts()
    found.add(job.rescore(*pending.pop()))
    return found.parts()


def nearest(job: Job, rows: np.ndarray, comparisons: Iterable[Comparison], k: int) -> Edges:
    """For each of `rows`, its `k` nearest other-class rows among those it is compared with.

    Queries are places in `rows`. The result runs from a row (i) to its neighbours (j).
    """
    best, pending = Edges.join([]), _Pending()
    floors = np.full(len(rows), -1, np.float32)  # each row's k-th best cosine so far
    left = job.screen.take(rows)

    def merged() -> Edges:
        places, partners = pending.pop()
        cross = job.labels[rows[places]] != job.labels[partners]
        places, partners = places[cross], partners[cross]
        new = Edges(places, partners, cosines(job.vectors, rows[places], partners))
        edges = Edges.join([best, new[new.cosine >= floors[places]]]).unique()
        ranks = edges.ranks()
        last = edges[ranks == k - 1]
        floors[last.i] = np.maximum(floors[last.i], last.cosine)
        return edges[ranks < k]

    for block, queries in comparisons:
        product = job.screen.product(block, max(float(floors[queries].min()), -1))
        for span in spans(len(queries), PRODUCT_SCORES // len(block)):
            places = queries[span]
            scores = product(left[torch.from_numpy(places).long()])
            if len(block) > k and (blind := np.flatnonzero(floors[places] == -1)).size:
                floors[places[blind]] = _first_floors(
                    job, rows[places[blind]], block, scores[torch.from_numpy(blind)], k
                )
            hits, columns = at_least(scores, job.screen.limits(rows[places], floors[places]))
            pending.add(places[hits], block[columns])
            if pending.size >= max(RESCORE_AFTER, k * len(rows)):
                best = merged()
    best = merged()
    return Edges(rows[best.i], best.j, best.cosine)


def _first_floors(
    job: Job, rows: np.ndarray, block: np.ndarray, scores: torch.Tensor, k: int
) -> np.ndarray:
    """A cosine that `k` of the block reach for each row, so that not all need rescoring."""
    same = torch.from_numpy(job.labels[rows][:, None] == job.labels[block])
    top, columns = scores.masked_fill_(same, -torch.inf).topk(k, sorted=False)
    true = cosines(job.vectors, np.repeat(rows, k), block[columns.numpy().ravel()])
    return np.where(top.isfinite().all(dim=1).numpy(), true.reshape(-1, k).min(axis=1), -1)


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
