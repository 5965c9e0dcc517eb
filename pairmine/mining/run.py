"""One mining run, from a request to a pair set."""

from dataclasses import asdict

import numpy as np

from pairmine.mining import exact
from pairmine.mining.edges import Edges
from pairmine.mining.engines import Miner
from pairmine.mining.index import index_folder
from pairmine.mining.journal import journalled, within_reach
from pairmine.mining.pairs import Pairs, to_table
from pairmine.mining.pull import CANDIDATES, default_pull_below, sample_pull
from pairmine.mining.request import Request
from pairmine.mining.selection import cross_pairs, nothing_selected
from pairmine.runtime.files.paths import Location
from pairmine.runtime.machine import serial_kernels
from pairmine.runtime.runner import Runner, Workers
from pairmine.store import Store
from pairmine.store.store import account


def mine(request: Request, workers: Workers, work: Location | None = None) -> Pairs:
    store, notes = request.rows(), list[str]()
    with serial_kernels(), journalled(store, request, workers, work, notes) as runner:
        pairs = _mine(store, request, miner_for(store, request, runner))
    if not (isinstance(request.X, Store) and len(request.X) == len(store)):
        notes += account(store)  # or else the caller chose the rows, and knows of the others
    pairs.info["notes"].extend(notes)
    return pairs


def miner_for(store: Store, request: Request, runner: Runner) -> Miner:
    vectors = within_reach(store, runner)
    options = {name: getattr(request, name) for name in ("engine", "recall", "memory", "device")}
    return Miner(
        vectors,
        store.labels,
        request.selection.or_default(store.labels),
        index_folder=index_folder(store),
        seed=request.seed,
        runner=runner,
        **options,
    )


def _mine(store: Store, request: Request, miner: Miner) -> Pairs:
    selection, pull_below, seed = miner.selection, request.pull_below, request.seed
    found = miner.run()
    push, notes = found.edges.unordered() if selection.neighbors else found.edges, found.notes

    if pull_below is None:
        pull_below = default_pull_below(store.vectors, store.labels, seed)
    quota = len(push) // len(store.classes)
    pull = sample_pull(miner.vectors, miner.labels, pull_below, quota, seed, miner.runner)

    highest = float(push.cosine.max()) if len(push) else _highest_cosine(miner)
    if not len(push):
        notes.append(nothing_selected(selection.push_above, highest))
    elif len(push) < (selection.push_pairs or 0):
        notes.append(f"There are only {len(push):,} cross-class pairs, so all were selected.")
    elif len(push) > cross_pairs(store.labels) / 2 and selection.push_above is not None:
        notes.append(
            f"{len(push) / cross_pairs(store.labels):.0%} of all cross-class pairs are above "
            f"{selection.push_above}, which is no selection. Raise --push-above, or leave it out."
        )
    if len(store.classes) > len(store) / 2 > 10:
        notes.append("Most rows have a label of their own, as ids do. Check --label-column.")
    elif quota and not len(pull.edges) and request.pull_below is not None:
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
        "selection": asdict(selection),
        "push_pairs": len(push),
        "lowest_cosine": float(push.cosine.min()) if len(push) else None,
        "highest_cosine": highest,
        "pull_below": pull_below,
        "pull_pairs": len(pull.edges),
        "engine": found.engine,
        "recall": asdict(found.recall),
        "gpus": miner.job.kernels.gpus,
        "share_scanned": found.scanned,
        "seed": int(seed),
        "notes": notes,
        "fingerprint": store.fingerprint,
    }
    return Pairs(to_table(push, store), to_table(pull.edges, store), info)


def _highest_cosine(miner: Miner) -> float:
    """Among all rows if they are few, or else among some thousands that span two classes."""
    rows = np.random.default_rng(0).permutation(len(miner.labels))
    stranger = rows[miner.labels[rows] != miner.labels[rows[0]]][:1]
    best: Edges = exact.closest(miner.job, np.union1d(rows[:8192], stranger), 1)
    return float(best.cosine[0])
