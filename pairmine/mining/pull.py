"""The pull set: for each row, a random partner of its own class that is not yet close to it."""

from dataclasses import dataclass

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.runtime.checkpoints import Arrays
from pairmine.runtime.machine import spans
from pairmine.runtime.progress import track
from pairmine.runtime.runner import Runner
from pairmine.store import Vectors
from pairmine.store.sorting import group_by

# A uniform pick among the qualifying rows of a uniform sample is uniform among all that qualify.
# A row first tries those drawn with it, which are at hand, and then ever larger samples.
DRAWN_TOGETHER = 32
CANDIDATES = (256, 4096)
TILE = 1 << 14

Task = tuple[int, np.ndarray, int]  # a class, some of its rows, and a seed


@dataclass(frozen=True)
class Pull:
    edges: Edges
    over_quota: int  # classes that had more pairs than their quota
    gave_up: int  # rows that found no partner in the largest sample of a still larger class


def scattered_cosines(vectors: Vectors, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The cosines of any pairs."""
    dots = vectors.select(i).map(lambda span, unit: unit.mul_(vectors.unit(j[span])).sum(dim=1))
    return torch.cat([torch.empty(0), *dots]).clamp(-1, 1).numpy()


def same_class_cosines(vectors: Vectors, labels: np.ndarray, seed: int) -> np.ndarray:
    """The cosines of a few thousand random rows, each with a random other row of its class."""
    rng = np.random.default_rng(seed)
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    places = rng.integers(len(labels), size=2048)
    places = places[sizes[labels[order[places]]] > 1]
    classes = labels[order[places]]
    start, size = (np.cumsum(sizes) - sizes)[classes], sizes[classes]
    partners = start + (places - start + rng.integers(1, size)) % size
    return scattered_cosines(vectors, order[places], order[partners])


def default_pull_below(vectors: Vectors, labels: np.ndarray, seed: int) -> float:
    """The first quartile of same-class cosines."""
    sample = same_class_cosines(vectors, labels, seed)
    return float(np.quantile(sample, 0.25)) if len(sample) else -1.0


def sample_pull(
    vectors: Vectors, labels: np.ndarray, below: float, quota: int, seed: int, runner: Runner
) -> Pull:
    """At most `quota` pairs per class, each with a cosine under `below`."""
    rng = np.random.default_rng(seed)
    members = [rows for _, rows in group_by(labels)]
    waiting = {k: rng.permutation(rows) for k, rows in enumerate(members) if len(rows) > 1}
    drawn = {k: Edges.join([]) for k in waiting}
    over_quota = gave_up = 0

    def draw(tile: list[Task]) -> Arrays:
        done = [_draw(vectors, rows, members[k], below, seed) for k, rows, seed in tile]
        lost = np.array([lost for _, lost in done])
        return vars(Edges.join([edges for edges, _ in done])) | {"lost": lost}

    with track("Sampling pull pairs"):
        # Rows are visited in random order, and only until their class has filled its quota.
        while waiting and quota:
            tasks: list[Task] = []
            for k, rows in waiting.items():
                take = max(64, int(1.1 * (quota - len(drawn[k]))), len(members[k]) - len(rows))
                batch, waiting[k] = rows[:take], rows[take:]
                tasks += [
                    (k, batch[s], int(rng.integers(1 << 62))) for s in spans(len(batch), TILE)
                ]
            parts = {k: [drawn[k]] for k in waiting}
            # Small classes share a tile.
            ends = np.cumsum([len(rows) for _, rows, _ in tasks]) // (TILE // 2)
            tiles = [[tasks[place] for place in places] for _, places in group_by(ends)]
            for result in runner.map(("pull", below), draw, tiles):
                gave_up += int(result.pop("lost").sum())
                for k, places in group_by(labels[result["i"]]):
                    parts[k].append(Edges(**result)[places])
            for k in parts:
                edges = Edges.join(parts[k]).unordered()
                over_quota += len(edges) > quota
                drawn[k] = edges[rng.permutation(len(edges))[:quota]]
            waiting = {
                k: rows for k, rows in waiting.items() if len(rows) and len(drawn[k]) < quota
            }
    return Pull(Edges.join(list(drawn.values())).unique(), over_quota, gave_up)


def _draw(
    vectors: Vectors, rows: np.ndarray, members: np.ndarray, below: float, seed: int
) -> tuple[Edges, int]:
    """A partner among `members` for each of `rows`, which are in random order."""
    rng = np.random.default_rng(seed)
    parts, whole = [], len(rows) - len(rows) % DRAWN_TOGETHER
    unmatched = [rows[whole:]]

    def pick(batch: np.ndarray, candidates: np.ndarray, scores: torch.Tensor) -> None:
        values = scores.reshape(len(batch), -1).numpy()
        candidates = np.broadcast_to(candidates, values.shape)
        allowed = (values < np.float64(below)) & (batch[:, None] != candidates)
        places = np.flatnonzero(allowed)
        starts = np.searchsorted(places, np.arange(len(batch) + 1) * values.shape[1])
        found = np.flatnonzero(counts := np.diff(starts))
        picks = found, places[starts[found] + rng.integers(counts[found])] % values.shape[1]
        parts.append(Edges(batch[found], candidates[picks], values[picks].clip(-1, 1)))
        unmatched.append(batch[counts == 0])

    for start in range(0, whole, 1024):
        sets = rows[start : min(whole, start + 1024)].reshape(-1, DRAWN_TOGETHER)
        unit = vectors.unit(sets.ravel()).view(*sets.shape, -1)
        pick(sets.ravel(), sets.repeat(DRAWN_TOGETHER, axis=0), unit @ unit.mT)
    for size in CANDIDATES:
        rows, unmatched = np.concatenate(unmatched), [rows[:0]]
        for span in spans(len(rows), 256):
            candidates = rng.choice(members, min(size, len(members)), replace=False)
            pick(rows[span], candidates, vectors.unit(rows[span]) @ vectors.unit(candidates).T)
        if size >= len(members):
            return Edges.join(parts), 0
    return Edges.join(parts), sum(map(len, unmatched))
