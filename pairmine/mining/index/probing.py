"""Which blocks of the index each row is compared with.

A fixed number of probes wastes most of its work, since most rows have no close pair at all. So a
row probes a block where the odds of finding a pair there, per row scanned, clear a bar. The odds
come from a logistic model of five squared distances, fitted to a sample of true pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.mining.index.lists import Index
from pairmine.mining.sampling import random_for
from pairmine.mining.search.backend import Backend
from pairmine.mining.search.codes import RESIDUAL, SQUARE
from pairmine.mining.search.tiles import MIXED, Blocks, Comparison, Job
from pairmine.runtime.checkpoints import Arrays
from pairmine.runtime.machine import spans
from pairmine.runtime.runner import Runner
from pairmine.store.sorting import group_by, run_starts

# Weights of: row to block, row to anchor, anchor to block, the row's residual, the block's spread.
NEAREST_FIRST = np.array([-1.0, 1.0, 0.0, 0.0, 0.0])
FEWEST_TO_FIT = 50
PROBE_BATCH = 8192
PRODUCT_OVERHEAD = 1 << 16  # comparisons that take as long as setting up a product


@dataclass(frozen=True)
class Rule:
    weights: np.ndarray
    bar: float


class Prober:
    """The index's inverted lists, split by class into blocks.

    Each row has an anchor that it is always compared with. That is its own list; or, when `k`
    neighbours are wanted, the nearest block that is sure to hold `k` rows of other classes.
    """

    def __init__(self, index: Index, job: Job, k: int | None) -> None:
        self.screen, self.labels, self.k, self.backend = index.screen, job.labels, k, job.backend
        rows = np.arange(len(job.labels), dtype=np.int32)
        fewest = max(64, len(rows) // len(index.centroids) // 6)
        self.blocks = blocks = Blocks.build(rows, job.labels, index.lists, fewest=fewest, most=4096)
        self.homes = np.empty(len(rows), np.int32)
        self.homes[blocks.order] = np.repeat(np.arange(len(blocks), dtype=np.int32), blocks.sizes)
        self.centres, squares = _centres(index, blocks, job.runner)
        self.squares = self.centres.square().sum(dim=1)
        self.spreads = squares - self.squares
        if k:
            self._sure = torch.tensor([self._sure_rows(b) >= k for b in range(len(blocks))])

    def fit(self, truth: Edges, miss: float, learn: bool) -> Rule:
        """The rule that reaches all but a share `miss` of the pairs in `truth`."""
        sides = [(truth.i, truth.j)] if self.k else [(truth.i, truth.j), (truth.j, truth.i)]
        features = np.stack([self._features(a, self.homes[b]) for a, b in sides])
        if self.k:
            open_ = self._anchors(truth.i) != self.homes[truth.j]
        else:
            open_ = np.not_equal(*self.blocks.lists[self.homes[[truth.i, truth.j]]])
        features, weights = features[:, open_], NEAREST_FIRST
        if learn and features.shape[1] >= FEWEST_TO_FIT:
            easier = (features @ weights).argmax(axis=0)
            learned = _logistic(features[easier, np.arange(len(easier))], self._near_misses())
            weights = learned if learned[0] < 0 else weights
        # A pair is found if either of its rows probes the other's block.
        odds = np.sort((features @ weights).max(axis=0))
        allowed = int(miss * len(truth))
        if len(odds) > allowed:
            return Rule(weights, float(odds[allowed] - 1e-4 * abs(odds[allowed])))
        return Rule(weights, float(odds[-1]) if len(odds) else 0.0)

    def probes(self, rows: np.ndarray, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """Places in `rows`, and the block that each probes, anchors aside."""
        to_block, to_anchor, between, residual, spread = rule.weights.tolist()
        anchors, labels, backend = self._anchors(rows), self.labels[rows], self.backend
        targets = np.arange(len(self.blocks), dtype=np.int32)
        if labels.min() == labels.max():
            targets = targets[self.blocks.labels != labels[0]]
        bias = (to_block + between) * self.squares + spread * self.spreads
        codes, anchor = self.screen.points(rows), self.centres[anchors]
        facts = self.screen.facts.raw(rows)
        own = (
            to_block * facts[:, SQUARE]
            + to_anchor * (codes - anchor).norm(dim=1).square().numpy()
            + between * self.squares[anchors].numpy()
            + residual * facts[:, RESIDUAL] ** 2
        )
        limits = np.where(anchors < 0, -np.inf, rule.bar - own).astype(np.float32)
        # The two distances that involve the block are linear in its centre: one product.
        points = codes.mul_(-2 * to_block).add_(anchor, alpha=-2 * between).numpy()

        def step(span: slice) -> np.ndarray:
            scores = product(backend.put(points[span]))
            hits = backend.select(scores, backend.put(limits[span]))
            places, columns = (each.cpu().numpy() for each in hits)
            return np.stack([places + span.start, targets[columns]])

        with backend.working():
            centres, bias = (backend.put(each.numpy()[targets]) for each in (self.centres, bias))
            product = backend.multiply(centres, bias, len(rows))
            places, blocks = np.hstack(list(backend.in_spans(len(rows), len(targets), step)))
        lists = np.arange(len(self.blocks)) if self.k else self.blocks.lists
        keep = (lists[blocks] != lists[anchors[places]]) | (anchors[places] < 0)
        keep &= self.blocks.labels[blocks] != labels[places]
        return places[keep], blocks[keep]

    def comparisons(self, span: slice, rule: Rule) -> Iterator[Comparison]:
        """All that a run of `blocks.order` is compared with, block by block."""
        rows = self.blocks.order[span]
        # By class, so that whole batches can skip their own class's blocks.
        kinds = self.blocks.labels[self.homes[rows]]
        kinds = np.where(np.bincount(kinds + 1)[kinds + 1] >= PROBE_BATCH // 8, kinds, MIXED)
        found = list(self._own_lists(span))
        for _, places in group_by(kinds + 1):
            for batch in spans(len(places), PROBE_BATCH):
                probing, blocks = self.probes(rows[places[batch]], rule)
                found.append((places[batch][probing], blocks))
        places, blocks = (np.concatenate(column) for column in zip(*found, strict=True))
        return self._visits(places, blocks)

    def _visits(self, places: np.ndarray, blocks: np.ndarray) -> Iterator[Comparison]:
        """Each block with its visitors. Nearby blocks of a class that have few share a product."""
        labels = self.blocks.labels.tolist()
        visits = sorted(group_by(blocks), key=lambda visit: labels[visit[0]])
        label, size, visitors = None, 0, 0
        groups: list[list[Comparison]] = []
        for block, members in visits:
            rows = self.blocks[block]
            needless = size * len(members) + visitors * len(rows)
            if label != labels[block] or needless > PRODUCT_OVERHEAD:
                label, size, visitors = labels[block], 0, 0
                groups.append([])
            groups[-1].append((rows, places[members]))
            size, visitors = size + len(rows), visitors + len(members)
        for group in groups:
            rows, queries = (np.concatenate(side) for side in zip(*group, strict=True))
            yield rows, queries if len(group) == 1 else _distinct(queries)

    def _own_lists(self, span: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One triangle of each list: a row meets its own block and those after it."""
        blocks, rows = self.blocks, self.blocks.order[span]
        first, last = self.homes[rows[[0, -1]]]
        for block in range(first, blocks.lists.searchsorted(blocks.lists[last], "right")):
            start = blocks.starts[blocks.lists.searchsorted(blocks.lists[block])]
            places = np.arange(max(start, span.start), min(blocks.starts[block + 1], span.stop))
            places = places[self.labels[blocks.order[places]] != blocks.labels[block]]
            yield places - span.start, np.full(len(places), block, np.int32)

    def neighbour_comparisons(self, rows: np.ndarray, rule: Rule) -> Iterator[Comparison]:
        """Anchors first, so that each row starts with a high floor."""
        anchors = self._anchors(rows)
        for block, places in group_by(anchors + 1):
            if block:
                yield self.blocks[block - 1], places
        places, blocks = self.probes(rows, rule)
        for block, members in group_by(blocks):
            yield self.blocks[block], places[members]

    def work(self, rule: Rule) -> float:
        """An estimate of how many comparisons the rule leads to."""
        rows = self._sample(512)
        probed = self.blocks.sizes[self.probes(rows, rule)[1]].sum()
        homes = self.homes[rows]
        if self.k:
            anchored = self.blocks.sizes[self._anchors(rows)].sum()
        else:
            list_sizes = np.bincount(self.blocks.lists, self.blocks.sizes)[self.blocks.lists[homes]]
            alike = self.blocks.sizes[homes] * (self.blocks.labels[homes] != MIXED)
            anchored = (list_sizes - alike).sum() / 2
        return float(probed + anchored) * len(self.labels) / len(rows)

    def _anchors(self, rows: np.ndarray) -> np.ndarray:
        """Each row's anchor block; -1 if none is sure enough, and the row must probe them all."""
        if not self.k:
            return self.homes[rows]
        anchors = []
        for span in spans(len(rows), Backend.product_scores // len(self.blocks) + 1):
            distances = self._distances(rows[span], self.squares.where(self._sure, torch.inf))
            nearest = distances.argmin(axis=1)
            anchors.append(np.where(distances.min(axis=1) < np.inf, nearest, -1))
        return np.concatenate(anchors)

    def _distances(self, rows: np.ndarray, squares: torch.Tensor) -> np.ndarray:
        """Squared distances to the centres, less the row's own square; infinite in its class."""
        distances = torch.addmm(squares, self.screen.points(rows), self.centres.T, alpha=-2)
        same = torch.from_numpy(self.labels[rows][:, None] == self.blocks.labels)
        return distances.masked_fill_(same, torch.inf).numpy()

    def _sure_rows(self, block: int) -> int:
        """How many of the block's rows differ in class from any row that may probe it."""
        rows = self.blocks[block]
        if self.blocks.labels[block] != MIXED:
            return len(rows)
        return len(rows) - int(np.unique(self.labels[rows], return_counts=True)[1].max())

    def _features(self, rows: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        codes, centres = self.screen.points(rows), self.centres[blocks]
        anchors = self.centres[self._anchors(rows)]
        gaps = [codes - centres, codes - anchors, anchors - centres]
        squares = [gap.square().sum(dim=1).numpy() for gap in gaps]
        extra = [self.screen.facts.raw(rows)[:, RESIDUAL] ** 2, self.spreads[blocks].numpy()]
        return np.stack(squares + extra, axis=1, dtype=np.float64)

    def _near_misses(self) -> np.ndarray:
        """Features of the comparisons that a generous rule would make, nearly all in vain."""
        rows = self._sample(512)
        distances = self._distances(rows, self.squares)
        count = min(len(self.blocks), max(16, int(3 * np.sqrt(len(self.blocks)))))
        near = np.argpartition(distances, count - 1, axis=1)[:, :count]
        chances = self.blocks.sizes[near] * (np.take_along_axis(distances, near, 1) < np.inf)
        picks = random_for("probes").choice(near.size, 4096, p=chances.ravel() / chances.sum())
        return self._features(rows[picks // count], near.ravel()[picks])

    def _sample(self, size: int) -> np.ndarray:
        size = min(size, len(self.labels))
        return random_for("probes").choice(len(self.labels), size, replace=False)


def _centres(index: Index, blocks: Blocks, runner: Runner) -> tuple[torch.Tensor, torch.Tensor]:
    """Each block's mean code and mean squared length. A few hundred rows tell them well enough."""
    screen = index.screen

    def measure(span: slice) -> Arrays:
        members = [blocks[b][:: 1 + len(blocks[b]) // 256] for b in range(span.start, span.stop)]
        sums = [screen.codes.raw(rows).sum(axis=0, dtype=np.int32) for rows in members]
        counts = np.array([len(rows) for rows in members], np.float32)
        squares = np.array([screen.facts.raw(rows)[:, SQUARE].mean() for rows in members])
        return {"centres": np.array(sums, np.float32) / counts[:, None], "squares": squares}

    stage = "centres", index.identity, blocks.order, blocks.starts
    parts = list(runner.map(stage, measure, spans(len(blocks), 1024)))
    centres, squares = (np.concatenate([p[key] for p in parts]) for key in ("centres", "squares"))
    return torch.from_numpy(centres), torch.from_numpy(squares)


def _distinct(values: np.ndarray) -> np.ndarray:
    values = np.sort(values)  # quicker than the hashing in np.unique
    return values[run_starts(values)[:-1]]


def _logistic(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """Logistic regression by Newton's method; importing scikit-learn would outlast small runs."""
    features = np.concatenate([hits, misses])
    scale = features.std(axis=0) + 1e-9
    x = np.column_stack([(features - features.mean(axis=0)) / scale, np.ones(len(features))])
    y = np.arange(len(x)) < len(hits)
    weights, ridge = np.zeros(x.shape[1]), np.eye(x.shape[1])
    for _ in range(8):
        p = 0.5 + 0.5 * np.tanh(x @ weights / 2)
        weights -= np.linalg.solve((x.T * (p * (1 - p))) @ x + ridge, x.T @ (p - y) + weights)
    return weights[:-1] / scale
