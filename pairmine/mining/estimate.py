"""What a mining run would take, worked out from samples."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pairmine.mining import exact, ivf
from pairmine.mining.api import miner_for, training_rows
from pairmine.mining.budget import PAIR_BYTES, ROW_BYTES, size
from pairmine.mining.engines import Miner
from pairmine.mining.index import Index
from pairmine.mining.kernels import FLOAT_MULTIPLY
from pairmine.mining.selection import Selection, cross_pairs
from pairmine.mining.streams import stream
from pairmine.store import as_store

TRIAL_ROWS = 30_000
WORKSPACE_PER_CORE = 60 << 20


@dataclass(frozen=True)
class Estimate:
    """`memory` is working memory and `disk` the pair set plus any new index, both in bytes."""

    engine: str
    pairs: int
    seconds: float
    memory: int
    disk: int
    fits: bool  # whether the pairs fit the memory budget; if not, the run is refused

    def __str__(self) -> str:
        text = (
            f"About {self.pairs:,} push pairs, by the {self.engine} engine, in "
            f"{self.seconds:,.1f} s with {size(self.memory)} of memory and "
            f"{size(self.disk)} of disk."
        )
        return text if self.fits else f"{text}\nThat exceeds --memory, so it would be refused."


def estimate_mining(
    X: Any,
    y: Any = None,
    *,
    push_pairs: int | None = None,
    push_above: float | None = None,
    neighbors: int | None = None,
    engine: str = "auto",
    recall: float = 0.99,
    memory: int | str | None = None,
    device: str = "auto",
    split: str | None = None,
    skip_invalid: bool = False,
    seed: int = 0,
) -> Estimate:
    """Estimate a `mine_pairs` call with the same options. Nothing is written."""
    store = training_rows(as_store(X, y, skip_invalid=skip_invalid), split)
    selection = Selection.checked(push_pairs, push_above, neighbors).or_default(store.labels)
    miner = miner_for(
        store, selection, engine=engine, recall=recall, memory=memory, device=device, seed=seed
    )
    if push_above is not None:
        miner.costs = replace(miner.costs, wanted=exact.count_above(miner.job, push_above, 8))
    costs, (width, cost), engine, disk = miner.costs, miner.costs.exact_plan, "exact", 0.0
    if miner.tries_index():
        width = miner.survey.index_width()
        setup = costs.sampling(recall) + (0 if miner.has_index else costs.indexing())
        disk = len(store) * (width + 16) if store.path and not miner.has_index else 0
        comparisons = _trial_share(miner) * costs.comparisons
        if miner.worth_searching(comparisons):
            engine, cost = "faiss", costs.searching(comparisons) + costs.sampling(recall)
        cost += setup
    cores, pairs = torch.get_num_threads(), costs.wanted
    seconds = (cost + costs.overhead) * 1e-9 * _slowness()
    codes = len(store) * width if width and miner.budget.holds_codes(width) else 0
    workspace = cores * WORKSPACE_PER_CORE
    working = len(store) * ROW_BYTES + codes + pairs * PAIR_BYTES + workspace
    id_bytes = (
        store.metadata["id"].nbytes / len(store.metadata) if "id" in store.column_names else 0
    )
    disk += (pairs + min(pairs, len(store))) * (9 + id_bytes)
    fits = pairs <= miner.budget.pairs
    return Estimate(engine, round(pairs), seconds, round(working), round(disk), fits)


def _trial_share(miner: Miner) -> float:
    """The share of comparisons that the index will make, from tuning a small one."""
    count = len(miner.labels)
    rows = np.sort(stream("trial").choice(count, min(count, TRIAL_ROWS), replace=False))
    labels, selection = miner.labels[rows], miner.selection
    if not cross_pairs(labels):
        return 1.0
    if not selection.neighbors:
        share = cross_pairs(labels) / cross_pairs(miner.labels)
        selection = Selection(push_pairs=int(np.clip(miner.costs.wanted * share, 1, 1e7)))
    trial = Miner(miner.vectors.select(rows), labels, selection)
    index = Index.build(trial.survey, trial.job)
    search = ivf.Search(trial.job, index, selection, miner.recall, miner.seed, trial.costs.wanted)
    if not search.can_tune:
        return 1.0
    scanned = min(1.0, search.tune(1) / trial.costs.comparisons)
    # More rows mean more and tighter cells, but only data with structure gains from that.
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
    return (product + 1 / torch.get_num_threads()) / 2
