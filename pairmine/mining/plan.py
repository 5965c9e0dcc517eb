"""Planning a run: a model of its cost chooses the engine and the code width, and estimates it.

Costs are nanoseconds of one core, from constants rather than timings, so that the same input
always gets the same plan. Only their ratios decide anything.
"""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from pairmine.mining.budget import PAIR_BYTES, ROW_BYTES, Budget, Estimate
from pairmine.mining.checkpoints import within_reach
from pairmine.mining.index import lists
from pairmine.mining.index.search import TUNING_MISSES, TUNING_SHARE, IndexSearch
from pairmine.mining.options import Options
from pairmine.mining.sampling import cross_pairs, default_push_pairs, random_for
from pairmine.mining.search import exact
from pairmine.mining.search.backend import FLOAT_MULTIPLY, SELECT
from pairmine.mining.search.codes import Pca, PlainScreen
from pairmine.mining.search.cuda import backend_for
from pairmine.mining.search.tiles import Job
from pairmine.runtime.commit import MANIFEST
from pairmine.runtime.machine import cores
from pairmine.runtime.runner import Runner, Workers
from pairmine.store import Store

READ = 0.8  # fetching and normalising one value of a row
BLOCK = 700e3  # Python's work for one block of the index
MERGE = 150  # sorting and tabulating one pair
# Neighbours are rescored before each row's floor has reached its final height.
EARLY_NEIGHBOURS = 4
FEWEST_INDEXED = 256
TRIAL_ROWS = 30_000
WORKSPACE_PER_CORE = 60 << 20


class Plan:
    """A job, and what each way to do it costs."""

    def __init__(self, store: Store, options: Options, runner: Runner) -> None:
        vectors, labels, folder = (
            within_reach(store, runner),
            store.labels,
            lists.index_folder(store),
        )
        self._rows, self._width, total = len(vectors), vectors.width, cross_pairs(labels)
        if not options.selects:
            options = replace(options, push_pairs=default_push_pairs(labels))
        budget = Budget.of(options.memory, self._rows)
        backend = backend_for(options.device, runner.workers, total * self._width)
        self.job = Job(vectors, labels, options, PlainScreen(vectors), budget, backend, runner)
        self.options, self.backend, self.pca = options, backend, Pca(vectors, labels)
        self.folder, self.has_index = folder, folder is not None and (folder / MANIFEST).is_file()
        # What an exact search compares. Neighbours are sought from both ends of a pair.
        self.comparisons = total * (2 if options.neighbors else 1)
        self.analysing = 20e6 + self._width**2 * (100 + 0.3 * self._width)  # the PCA's cost
        self.can_index = options.recall < 1 and self._rows >= FEWEST_INDEXED

    @cached_property
    def wanted(self) -> float:
        """About how many pairs will be returned."""
        if self.options.push_above is not None:
            return exact.count_above(self.job, self.options.push_above)
        if k := self.options.neighbors:
            sizes = np.bincount(self.job.labels)
            return int(sizes @ np.minimum(min(k, self._rows), self._rows - sizes))
        return min(self.options.push_pairs or 0, self.comparisons)

    def tries_index(self) -> bool:
        """Whether to build or open an index: if asked to, or if it wins on data that suits it."""
        if not self.can_index or self.options.engine != "auto":
            return self.can_index and self.options.engine == "faiss"
        width, cost = self.exact_plan
        scanned = self.comparisons * (0.2 if self.options.neighbors else 0.02)
        return width is not None and self.preparing() + self.searching(scanned) < cost

    def worth_searching(self, comparisons: float) -> bool:
        """Whether a tuned search that makes this many comparisons beats going exact."""
        if self.options.engine == "faiss":
            return comparisons < 0.9 * self.comparisons
        return self.searching(comparisons) < self.exact_plan[1]

    @cached_property
    def exact_plan(self) -> tuple[int | None, float]:
        """The best code width for an exact search (None for plain float32), and its cost."""
        scan = self.comparisons * (self._width * FLOAT_MULTIPLY + SELECT)
        plans: dict[int | None, float] = {None: scan + self._rescoring(self.wanted)}
        if scan > 2 * (self.analysing + self._encoding(128)):
            for width in self.pca.widths:
                plans[width] = self._encoding(width) + self._screened(width, 1.0)
        return min(plans.items(), key=lambda plan: plan[1])

    def preparing(self) -> float:
        """Building an index, unless there is one, and tuning it."""
        width, count = self.pca.index_width, lists.list_count(self._rows)
        training = count**2 * lists.TRAINING_ROWS_PER_LIST * lists.TRAINING_ROUNDS * width
        assigning = self._rows * count * self.backend.score_cost(width)
        building = self._encoding(width) + training * 2 * FLOAT_MULTIPLY + assigning
        return self._sampling() + (0 if self.has_index else building)

    def searching(self, comparisons: float) -> float:
        """A tuned search, with its audit."""
        width, count = self.pca.index_width, lists.list_count(self._rows)
        probing = 2 * count * (self._rows * self.backend.score_cost(width) + BLOCK)
        probing *= 3 if self.options.neighbors else 1
        # Each pair may be met from both of its rows.
        survivors = 1.4 * (self._survivors[width] * self.comparisons * self.wanted) ** 0.5
        scan = comparisons * self.backend.score_cost(width)
        return probing + scan + self._rescoring(survivors) + self._sampling()

    def _sampling(self) -> float:
        """One exact sample: the tuning's or the audit's."""
        share = TUNING_MISSES / (1 - self.options.recall) / max(self.wanted, 1)
        return self._screened(self.pca.index_width, min(share, TUNING_SHARE)) + 40e6

    def _screened(self, width: int, share: float) -> float:
        scan = self.comparisons * self.backend.score_cost(width)
        return share * (scan + self._rescoring(self.comparisons * self._survivors[width]))

    def _rescoring(self, pairs: float) -> float:
        pairs *= EARLY_NEIGHBOURS if self.options.neighbors else 1
        # The more pairs a row has, the more often it is already at hand.
        reads = 2 / (1 + (pairs / self._rows) ** 0.5 / 2)
        return pairs * (100 + self._width * (0.1 + READ * reads))

    def _encoding(self, width: int) -> float:
        return self._rows * (self._width * (2 * READ + width * FLOAT_MULTIPLY) + 3 * width)

    @cached_property
    def _survivors(self) -> dict[int, float]:
        share = min(1.0, max(self.wanted, 1) / self.comparisons)
        return self.pca.survivors(share, per_row=bool(self.options.neighbors))


def estimate(store: Store, options: Options, workers: Workers) -> Estimate:
    """What a run would take, worked out from samples."""
    plan = Plan(store, options, Runner(workers))
    plan.job = plan.job.here()  # the samples are small
    if options.push_above is not None:
        plan.wanted = exact.count_above(plan.job, options.push_above, effort=8)
    (width, cost), engine, disk = plan.exact_plan, "exact", 0.0
    if plan.tries_index():
        width = plan.pca.index_width
        disk = len(store) * (width + 20) if store.path and not plan.has_index else 0
        comparisons = _trial_share(store, plan) * plan.comparisons
        if plan.worth_searching(comparisons):
            engine, cost = "faiss", plan.searching(comparisons)
        cost += plan.preparing()
    pairs, budget = plan.wanted, plan.job.budget
    # What every plan spends besides its search, and on one machine.
    overhead = pairs * MERGE + len(store) * store.width * (READ + 4)
    overhead += plan.analysing if plan.exact_plan[0] else 0
    seconds = (cost * cores() / workers.slots + overhead) * 1e-9 * _slowness()
    codes = len(store) * width if width and budget.holds_codes(width) else 0
    workspace = cores() * WORKSPACE_PER_CORE
    working = len(store) * ROW_BYTES + codes + pairs * PAIR_BYTES + workspace
    ids = store.metadata["id"].nbytes if "id" in store.column_names else 0
    disk += (pairs + min(pairs, len(store))) * (9 + ids / max(1, len(store.metadata)))
    fits = pairs <= budget.pairs
    return Estimate(engine, round(pairs), seconds, round(working), round(disk), fits)


def _trial_share(store: Store, plan: Plan) -> float:
    """The share of comparisons that the index will make, from tuning a small one."""
    job, count = plan.job, len(plan.job.labels)
    rows = np.sort(random_for("trial").choice(count, min(count, TRIAL_ROWS), replace=False))
    labels, options = job.labels[rows], replace(job.options, device="cpu", memory=None)
    if not (share := cross_pairs(labels) / cross_pairs(job.labels)):
        return 1.0
    if not options.neighbors:
        wanted = int(np.clip(plan.wanted * share, 1, 1e7))
        options = replace(options, push_pairs=wanted, push_above=None)
    trial = Plan(store.select(rows), options, Runner())
    search = IndexSearch(trial.job, lists.Index.build(trial.pca, trial.job), trial.wanted)
    scanned = min(1.0, search.tune(1) / trial.comparisons) if search.can_tune else 1.0
    # More rows mean more and tighter lists, but only data with structure gains from that.
    return scanned * (len(rows) / count) ** (0.3 * (1 - scanned))


def _slowness() -> float:
    """Seconds on all of this machine's cores for each second of one core in the cost model."""
    matrix, times = torch.ones(1024, 1024), []
    for _ in range(5):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    product = min(times) * 1e9 / (1024**3 * FLOAT_MULTIPLY)
    # Wider vector units speed up the products alone, which are about half of the work.
    return (product + 1 / cores()) / 2
