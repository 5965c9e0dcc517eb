"""Peers that compare every pair. They are given the threshold, even when we get only a count."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.mining.work import Result, Work, median_run, timed

TILE = 2048
# Past this many multiplications, a sample of the tiles is timed.
MOST_MULTIPLIES = 1.3e12


def tiled(work: Work) -> Iterator[Result]:
    """The float32 product over rows sorted by class, skipping same-class tiles."""
    order, sort_seconds, _ = timed(lambda: np.argsort(work.y, kind="stable"))
    y, unit = work.y[order], work.unit
    ends = np.searchsorted(y, y, side="right")
    bounds = [*np.unique(ends)] if y.max() < 100 else [len(y)]
    starts = [s for a, b in zip([0, *bounds], bounds, strict=False) for s in range(a, b, TILE)]
    blocks = list(zip(starts, [*starts[1:], len(y)], strict=True))
    plan = [
        (a, b)
        for a in blocks
        for b in blocks
        if (work.k or a <= b) and not y[a[0]] == y[a[1] - 1] == y[b[0]] == y[b[1] - 1]
    ]
    sizes = np.array([(a[1] - a[0]) * (b[1] - b[0]) for a, b in plan])
    step = 1 if sizes.sum() * unit.shape[1] < MOST_MULTIPLIES else len(plan) // 100
    ordered, copy_seconds, copy_peak = timed(lambda: unit[order])
    threshold, buffer = None if work.k else work.threshold, np.empty(TILE * TILE, np.float32)

    def run() -> tuple[np.ndarray, np.ndarray]:
        parts = []
        best = (
            torch.full((len(y), work.k or 0), -2.0),
            torch.zeros(len(y), work.k or 0, dtype=torch.long),
        )
        for (a, a_end), (b, b_end) in plan[::step]:
            scores = buffer[: (a_end - a) * (b_end - b)].reshape(a_end - a, -1)
            np.matmul(ordered[a:a_end], ordered[b:b_end].T, out=scores)
            if work.k:
                if y[a] <= y[b_end - 1] and y[b] <= y[a_end - 1]:
                    scores[y[a:a_end, None] == y[b:b_end]] = -2
                top = torch.from_numpy(scores).topk(min(work.k, b_end - b), sorted=False)
                kept = torch.cat([best[0][a:a_end], top.values], 1).topk(work.k)
                best[1][a:a_end] = torch.cat([best[1][a:a_end], top.indices + b], 1).gather(
                    1, kept.indices
                )
                best[0][a:a_end] = kept.values
            else:
                i, j = np.divmod(np.flatnonzero(scores > threshold), b_end - b)
                keep = y[i + a] < y[j + b]
                parts.append((i[keep] + a, j[keep] + b, scores[i[keep], j[keep]]))
        if work.k:
            return np.repeat(order, work.k), order[best[1].numpy().ravel()]
        i, j, _ = map(np.concatenate, zip(*parts, strict=True))
        return order[i], order[j]

    pairs, seconds, peak = median_run(run, 1)
    seconds = (
        seconds * sizes.sum() / sizes[::step].sum() + work.normalising + sort_seconds + copy_seconds
    )
    recall = work.recall_of(*pairs) if step == 1 else 1.0
    yield Result("tiled float32", seconds, recall, peak + copy_peak, extrapolated=step > 1)


def margin_miner(work: Work) -> Iterator[Result]:
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.miners import PairMarginMiner

    miner = PairMarginMiner(pos_margin=-2, neg_margin=work.threshold, distance=CosineSimilarity())
    unit, labels = torch.from_numpy(work.unit), torch.from_numpy(work.y)
    (_, _, i, j), seconds, peak = median_run(lambda: miner(unit, labels), 1)
    yield Result("PairMarginMiner", seconds, work.recall_of(i.numpy(), j.numpy()), peak)


def paraphrase_mining(work: Work) -> Iterator[Result]:
    """It knows no labels, so top_k must be deep enough to get past a row's own class."""
    from sentence_transformers.util import paraphrase_mining_embeddings

    unit = torch.from_numpy(work.unit)
    for top_k in (32, 128, 512):
        found, seconds, peak = timed(
            lambda k=top_k: paraphrase_mining_embeddings(unit, top_k=k, max_pairs=k * len(unit))
        )
        _, i, j = np.array(found).T
        recall = work.recall_of(i.astype(int), j.astype(int))
        yield Result("paraphrase mining", seconds, recall, peak, f"top_k {top_k}")
        if recall >= work.recall:
            return
