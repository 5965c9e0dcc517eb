"""The `faiss` engine: tune the probes on one sample, search, and audit on another."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pairmine.mining.edges import TIE, Edges
from pairmine.mining.index.lists import Index
from pairmine.mining.index.probing import Prober
from pairmine.mining.sampling import Recall, cross_pairs, measure_recall, random_for
from pairmine.mining.search import exact, tiles
from pairmine.mining.search.tiles import Comparison, Job, tile_rows
from pairmine.runtime.machine import spans

# Sample sizes, as the number of misses that they would hold at exactly the requested recall.
TUNING_MISSES = 30
AUDIT_MISSES = 20
# The most that a sample may cost, as a share of an exact search, unless it is cheap anyway.
TUNING_SHARE = 0.03
AUDIT_SHARE = 0.06
CHEAP_PAIRS = 1 << 24
# Shares of the allowed misses: what the probes and the screen aim for, and what passes the audit.
# The rest is the margin for sampling error.
PROBE_MISSES = 0.22
SCREEN_MISSES = 0.08
ACCEPTED_MISSES = 0.7
FEWEST_TO_LEARN = 400
# The most that a tile holds: a minute of work, and what its memory allows.
TILE_COMPARISONS = 1 << 35
TILE_PROBES = 1 << 22


class IndexSearch:
    """One selection on one index. Constructing it runs the exact search that tuning needs."""

    def __init__(self, job: Job, index: Index, about: float) -> None:
        """`about` is a rough count of the pairs that the selection holds."""
        self.job, self.screen = replace(job, screen=index.screen), index.screen
        self.options, self.allowed = job.options, 1 - job.options.recall
        self.prober = Prober(index, job, job.options.neighbors)
        self._index = index.identity
        self._rng = random_for("pilot and audit", job.options.seed)
        self._rows = np.arange(len(job.labels), dtype=np.int32)
        self._unseen = np.ones(len(job.labels), bool)
        self.threshold = job.options.push_above
        # How many of the pilot's pairs are selected ones, if less close pairs had to stand in.
        self._selected: float | None = None
        self._truth = self._pilot(about)

    @property
    def can_tune(self) -> bool:
        """Whether the sample is large enough to show a miss rate as low as the one allowed."""
        return len(self._truth) * self.allowed >= 4

    def tune(self, caution: float) -> float:
        """Aim at `caution` times fewer misses than usual. Returns the comparisons it will take."""
        truth, allowed = self._truth, self.allowed / caution
        # Stand-ins lie in dense regions, and a few selected pairs (duplicates, say) may lie
        # anywhere. Only the plain rule is sure to find a closer pair more easily wherever it is.
        learn = self._selected is None or self._selected >= FEWEST_TO_LEARN
        self.rule = self.prober.fit(truth, allowed * PROBE_MISSES, learn)
        self.shrink = 1.0
        if len(truth) * allowed >= TUNING_MISSES / 4 and self._selected is None:
            floors = _floors(truth)[truth.i] if self.options.neighbors else truth.cosine.min()
            reach = self.screen.least_distance(truth.i, truth.j) / self.screen.radius(floors)
            needed = np.quantile(reach, 1 - allowed * SCREEN_MISSES, method="higher")
            self.shrink = float(np.clip(needed, 0.5, 1))
        self._work = round(self.prober.work(self.rule))
        return self._work

    def run(self) -> tuple[Edges, Recall, bool]:
        """The pairs, their measured recall, and whether that is good enough."""
        edges = self._search()
        truth, cutoffs = self._audit_sample(edges)
        recall = measure_recall(edges, truth, cutoffs)
        # If there is another round, it learns from this sample and is audited on a new one.
        self._truth = Edges.join([self._truth, truth])
        passed = recall.estimate is None or 1 - recall.estimate <= self.allowed * ACCEPTED_MISSES
        return edges, recall, passed

    def _search(self) -> Edges:
        job = replace(self.job, screen=replace(self.screen, shrink=self.shrink))
        prober, rule, count = self.prober, self.rule, self.options.push_pairs
        order = prober.blocks.order
        stage = self._index, order, prober.blocks.starts, rule.weights, rule.bar, self.shrink
        if k := self.options.neighbors:
            meets = partial(prober.neighbour_comparisons, rule=rule)
            return tiles.nearest(job, stage, order, meets, k, 65536)

        def plan(span: slice) -> tuple[np.ndarray, Iterator[Comparison]]:
            return order[span], prober.comparisons(span, rule)

        def above(threshold: float) -> Edges:
            return tiles.pairs_above(job, stage, plan, self._tiles(), threshold, count)

        if count:
            return exact.closest(self.job, self._rows, count, above, self.threshold)
        assert self.threshold is not None
        return above(self.threshold)

    def _tiles(self) -> list[slice]:
        """Runs of rows in the order of their lists, so that they probe much the same blocks."""
        rows, per_row = len(self._rows), self._work / len(self._rows) + 1
        probes_per_row = 1 + 2 * per_row * len(self.prober.blocks) / rows
        most = min(2 * tile_rows(rows), TILE_PROBES / probes_per_row, TILE_COMPARISONS / per_row)
        count = 4 * math.ceil(rows / most / 4)  # so that a few cores get as many each
        return spans(rows, -(-rows // count))

    def _pilot(self, about: float) -> Edges:
        wanted = TUNING_MISSES / self.allowed
        if k := self.options.neighbors:
            return exact.neighbours(self.job, self._draw_queries(wanted / k, TUNING_SHARE), k)
        count = self.options.push_pairs
        rows, share = self._draw_rows(wanted / (about or len(self._rows)), TUNING_SHARE)
        least = int(min(wanted, cross_pairs(self.job.labels[rows]) / 30)) + 1
        if count:
            expected = count * share
            truth = exact.closest(self.job, rows, max(least, exact.sample_size(expected)))
            if not len(truth):
                return truth
            self.threshold = exact.threshold_from(truth, expected)
            self._selected = expected if expected < 0.8 * least else None
            return truth.closest(max(least, int((truth.cosine > self.threshold).sum())))
        assert self.threshold is not None
        truth = exact.above(self.job, rows, self.threshold)
        self.job.budget.require_pairs(len(truth) / share if len(truth) > 10 else 0, slack=1.5)
        if len(truth) >= least / 2:
            return truth
        self._selected = len(truth)
        return exact.closest(self.job, rows, least)

    def _audit_sample(self, edges: Edges) -> tuple[Edges, np.ndarray | float]:
        wanted = AUDIT_MISSES / self.allowed
        if k := self.options.neighbors:
            truth = exact.neighbours(self.job, self._draw_queries(wanted / k, AUDIT_SHARE), k)
            # A row's last neighbour is no stand-in for a missed one unless the two are tied.
            return truth, _floors(edges)[truth.i]
        rows, _ = self._draw_rows(wanted / (len(edges) + 1), AUDIT_SHARE)
        if self.options.push_above is not None:
            return exact.above(self.job, rows, self.options.push_above), -np.inf
        cutoff = float(edges.cosine.min())
        return exact.above(self.job, rows, cutoff - TIE, len(edges)), cutoff

    def _draw_rows(self, share: float, most: float) -> tuple[np.ndarray, float]:
        """Unseen rows that hold about `share` of all pairs, and the share they do hold."""
        total = cross_pairs(self.job.labels)
        # Pairs cluster on few rows, so up to ten times as many are taken while that is cheap.
        cheap = np.clip(total / 500, CHEAP_PAIRS, 16 * CHEAP_PAIRS) / total
        share = min(max(min(share, most), min(10 * share, cheap)), 1 / 9)
        rows = self._draw(max(np.sqrt(share) * len(self._rows), min(2048, len(self._rows) / 3)))
        return rows, cross_pairs(self.job.labels[rows]) / total

    def _draw_queries(self, count: float, most: float) -> np.ndarray:
        rows = len(self._rows)
        return self._draw(min(max(400, min(count, max(most * rows, CHEAP_PAIRS / rows))), rows / 3))

    def _draw(self, count: float) -> np.ndarray:
        rows = np.sort(self._rng.choice(self._rows[self._unseen], int(count), replace=False))
        self._unseen[rows] = False
        return rows


def _floors(neighbours: Edges) -> np.ndarray:
    """Each row's cosine to the last of its neighbours."""
    floors = np.ones(neighbours.i.max() + 1, np.float32)
    np.minimum.at(floors, neighbours.i, neighbours.cosine)
    return floors
