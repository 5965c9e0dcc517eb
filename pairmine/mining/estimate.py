"""What a mining run would take, worked out from samples."""

import time
from dataclasses import replace

import numpy as np
import torch

from pairmine.mining import exact, ivf
from pairmine.mining.budget import PAIR_BYTES, ROW_BYTES, Estimate
from pairmine.mining.engines import Miner
from pairmine.mining.index import Index
from pairmine.mining.kernels import FLOAT_MULTIPLY
from pairmine.mining.request import Request
from pairmine.mining.run import miner_for
from pairmine.mining.selection import Selection, cross_pairs
from pairmine.mining.streams import stream
from pairmine.runtime.machine import cores
from pairmine.runtime.runner import Runner, Workers

TRIAL_ROWS = 30_000
WORKSPACE_PER_CORE = 60 << 20


def estimate(request: Request, workers: Workers) -> Estimate:
    store = request.rows()
    miner, recall = miner_for(store, request, Runner(workers)), request.recall
    miner.job = replace(miner.job, runner=Runner())  # the samples are small
    if (threshold := request.selection.push_above) is not None:
        miner.costs = replace(miner.costs, wanted=exact.count_above(miner.job, threshold, 8))
    costs, (width, cost), engine, disk = miner.costs, miner.costs.exact_plan, "exact", 0.0
    if miner.tries_index():
        width = miner.survey.index_width()
        setup = costs.sampling(recall) + (0 if miner.has_index else costs.indexing())
        disk = len(store) * (width + 20) if store.path and not miner.has_index else 0
        comparisons = _trial_share(miner) * costs.comparisons
        if miner.worth_searching(comparisons):
            engine, cost = "faiss", costs.searching(comparisons) + costs.sampling(recall)
        cost += setup
    pairs = costs.wanted
    seconds = (cost * cores() / workers.slots + costs.overhead) * 1e-9 * _slowness()
    codes = len(store) * width if width and miner.budget.holds_codes(width) else 0
    workspace = cores() * WORKSPACE_PER_CORE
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
    return (product + 1 / cores()) / 2
