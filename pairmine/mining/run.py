"""One mining run: push pairs by the engine that the plan chooses, then pull pairs."""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from pairmine.mining.checkpoints import resuming
from pairmine.mining.edges import Edges
from pairmine.mining.index.lists import open_index
from pairmine.mining.index.search import IndexSearch
from pairmine.mining.options import Options
from pairmine.mining.pairs import Pairs, nothing_selected, to_table
from pairmine.mining.plan import Plan
from pairmine.mining.pull import CANDIDATES, default_pull_below, sample_pull
from pairmine.mining.sampling import EXACT, Recall, cross_pairs
from pairmine.mining.search import exact
from pairmine.mining.search.tiles import Job
from pairmine.runtime.files.paths import Location
from pairmine.runtime.machine import serial_kernels
from pairmine.runtime.runner import Workers
from pairmine.store import Store


class Found(NamedTuple):
    edges: Edges  # sorted; for neighbours, from each row (i) to its neighbours (j)
    engine: str = "exact"
    recall: Recall = EXACT
    scanned: float = 1.0  # the share of an exact search's comparisons that were made


def mine(store: Store, options: Options, workers: Workers, work: Location | None = None) -> Pairs:
    notes: list[str] = []
    with serial_kernels(), resuming(store, options, workers, work, notes) as runner:
        plan = Plan(store, options, runner)
        return _pair_set(store, plan.job, find(plan, notes), notes)


def find(plan: Plan, notes: list[str]) -> Found:
    """The push pairs."""
    slack = 1 if plan.options.push_above is None else 1.5  # that count is an estimate
    plan.job.budget.require_pairs(plan.wanted, slack)
    found: Found | str = "an index cannot promise this recall on these rows"
    if plan.tries_index():
        found = _by_index(plan, notes)
    if isinstance(found, Found):
        return found
    if plan.options.engine == "faiss":
        notes.append(f"Used exact search, since {found}.")
    width, _ = plan.exact_plan
    return Found(exact.mine(plan.job, plan.pca.codec(width) if width else None))


def _by_index(plan: Plan, notes: list[str]) -> Found | str:
    """The pairs, or the reason to search exactly."""
    search = IndexSearch(plan.job, open_index(plan.folder, plan.pca, plan.job, notes), plan.wanted)
    if not search.can_tune:
        return "there are too few pairs to tune the index for this recall"
    for caution in (1, 5):
        comparisons = search.tune(caution)
        if not plan.worth_searching(comparisons):
            return "the index would not save work at this recall"
        edges, recall, passed = search.run()
        if passed:
            return Found(edges, "faiss", recall, comparisons / plan.comparisons)
        notes.append(f"Searched again: the audit measured a recall of {recall}.")
    return "the index did not reach this recall"


def _pair_set(store: Store, job: Job, found: Found, notes: list[str]) -> Pairs:
    options, pull_below, seed = job.options, job.options.pull_below, job.options.seed
    push = found.edges.unordered() if options.neighbors else found.edges
    if pull_below is None:
        pull_below = default_pull_below(store.vectors, store.labels, seed)
    quota = len(push) // len(store.classes)
    pull = sample_pull(job.vectors, job.labels, pull_below, quota, seed, job.runner)

    highest = float(push.cosine.max()) if len(push) else _highest_cosine(job)
    if not len(push):
        notes.append(nothing_selected(options.push_above, highest))
    elif len(push) < (options.push_pairs or 0):
        notes.append(f"There are only {len(push):,} cross-class pairs, so all were selected.")
    elif len(push) > cross_pairs(store.labels) / 2 and options.push_above is not None:
        notes.append(
            f"{len(push) / cross_pairs(store.labels):.0%} of all cross-class pairs are above "
            f"{options.push_above}, which is no selection. Raise --push-above, or leave it out."
        )
    if len(store.classes) > len(store) / 2 > 10:
        notes.append("Most rows have a label of their own, as ids do. Check --label-column.")
    elif quota and not len(pull.edges) and options.pull_below is not None:
        notes.append(f"No pull pair is below {pull_below}. Raise --pull-below, or leave it out.")
    if pull.over_quota or 0 < len(push) < len(store.classes):
        notes.append(f"Pull pairs were capped at {quota:,} per class (push pairs / classes).")
    if pull.gave_up:
        notes.append(
            f"{pull.gave_up:,} rows drew no pull partner: none was distant enough among "
            f"{CANDIDATES[-1]:,} sampled from their class."
        )
    info = {
        "rows": len(store),
        "input_rows": int(store.vectors.starts[-1]),
        "classes": len(store.classes),
        "split": store.split_name,
        "cross_class_pairs": cross_pairs(store.labels),
        "selection": options.selection,
        "push_pairs": len(push),
        "lowest_cosine": float(push.cosine.min()) if len(push) else None,
        "highest_cosine": highest,
        "pull_below": pull_below,
        "pull_pairs": len(pull.edges),
        "engine": found.engine,
        "recall": asdict(found.recall),
        "gpus": job.backend.gpus,
        "share_scanned": found.scanned,
        "seed": seed,
        "notes": notes,
        "fingerprint": store.fingerprint,
    }
    return Pairs(to_table(push, store), to_table(pull.edges, store), info)


def _highest_cosine(job: Job) -> float:
    """Among all rows if they are few, or else among some thousands that span two classes."""
    rows = np.random.default_rng(0).permutation(len(job.labels))
    stranger = rows[job.labels[rows] != job.labels[rows[0]]][:1]
    best = exact.closest(job, np.union1d(rows[:8192], stranger), 1)
    return float(best.cosine[0])
