"""The exact engine: every cross-class pair is screened once, and none is missed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pairmine.mining.budget import Budget
from pairmine.mining.edges import TIE, Edges
from pairmine.mining.sampling import cross_pairs, design_effect, random_for
from pairmine.mining.search import tiles
from pairmine.mining.search.backend import Backend
from pairmine.mining.search.codes import FEWEST_IN_A_PART, Codec, CodeScreen
from pairmine.mining.search.tiles import MIXED, Blocks, Comparison, Job
from pairmine.runtime.machine import spans
from pairmine.store.sorting import run_starts, stable_order

EVERYTHING = -1 - TIE
# A tile's two sides, in blocks.
TILE_BLOCKS = 1024
QUERY_BLOCKS = 8
WORTH_SENDING = 1 << 24  # a sample of fewer pairs is searched here, and not recorded
# Each level of the threshold estimate looks at this share of the pairs of the level above.
ESTIMATE_SHARE = 1 / 40


def mine(job: Job, codec: Codec | None = None) -> Edges:
    """The job's selection, screened by the `codec`'s codes if there is one."""
    job = job if codec is None else replace(job, screen=_codes_by_class(job, codec))
    rows, options = np.arange(len(job.labels), dtype=np.int32), job.options
    if options.neighbors:
        return neighbours(job, rows, options.neighbors)
    if options.push_pairs:
        return closest(job, rows, options.push_pairs)
    assert options.push_above is not None
    return above(job, rows, options.push_above)


def above(job: Job, rows: np.ndarray, threshold: float, count: int | None = None) -> Edges:
    """The pairs among `rows` above `threshold`, or the closest `count` of those."""
    blocks = _blocks(job, rows)
    ends = _triangle(blocks)

    def plan(tile: tuple[slice, slice]) -> tuple[np.ndarray, Iterator[Comparison]]:
        targets, queries = tile
        reach = np.minimum(ends[targets], queries.stop) - queries.start
        numbered = enumerate(reach.tolist(), targets.start)
        return blocks.order[queries], ((blocks[b], np.arange(n)) for b, n in numbered if n > 0)

    grid = [
        (targets, queries)
        for targets in spans(len(blocks), int(np.clip(len(blocks) // 16, 1, TILE_BLOCKS)))
        for queries in spans(int(ends[targets].max()), QUERY_BLOCKS * job.backend.block_rows)
    ]
    if len(rows) < len(job.labels) and cross_pairs(job.labels[rows]) < WORTH_SENDING:
        job = job.here()
    stage = "exact", blocks.order, blocks.starts
    return tiles.pairs_above(job, stage, plan, grid, threshold, count)


def neighbours(job: Job, queries: np.ndarray, k: int) -> Edges:
    """The `k` nearest other-class rows (j) of each query (i)."""
    blocks = _blocks(job, np.arange(len(job.labels)))
    # In shuffled order the floors rise quickly, and few later rows reach them.
    shuffled = random_for("block order").permutation(len(blocks))

    def comparisons(rows: np.ndarray) -> Iterator[Comparison]:
        labels = job.labels[rows]
        for block in shuffled:
            if (places := np.flatnonzero(labels != blocks.labels[block])).size:
                yield blocks[block], places

    ordered = queries[np.argsort(job.labels[queries], kind="stable")]
    stage = "exact", blocks.starts
    return tiles.nearest(job, stage, ordered, comparisons, k, 4 * job.backend.block_rows)


def closest(
    job: Job,
    rows: np.ndarray,
    count: int,
    search: Callable | None = None,
    guess: float | None = None,
) -> Edges:
    """The closest `count` pairs among `rows`, by lowering a threshold until it gives that many.

    Another engine's `search` for the pairs above a threshold may stand in for the exact one.
    """
    aim = count
    while True:
        threshold = _threshold_for(job, rows, aim) if guess is None else guess
        if threshold == EVERYTHING:
            return above(job, rows, threshold, count)
        edges = search(threshold) if search else above(job, rows, threshold, count)
        if len(edges) >= count:
            return edges
        aim, guess = aim * max(2, min(16, 2 * count // (len(edges) + 1))), None


def threshold_from(sample: Edges, expected: float) -> float:
    """A cosine that very likely has the wanted pairs above it, if `sample` should hold `expected`.

    `sample` is the closest `sample_size(expected)` pairs among randomly drawn rows.
    """
    noise = np.sqrt(design_effect(sample.closest(max(1, round(expected)))) * (expected + 1))
    return float(sample.closest(int(expected + 2.5 * noise) + 3).cosine.min()) - TIE


def sample_size(expected: float) -> int:
    return int(1.6 * expected + 10 * np.sqrt(expected)) + 10


def _subsample(job: Job, rows: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, float]:
    """Random rows that hold about `share` of the cross-class pairs, and the share they do hold."""
    size = min(len(rows), max(2, round(len(rows) * np.sqrt(share))))
    sample = np.sort(random_for("threshold", seed).choice(rows, size, replace=False))
    return sample, cross_pairs(job.labels[sample]) / max(1, cross_pairs(job.labels[rows]))


def count_above(job: Job, threshold: float, effort: float = 1) -> float:
    """An estimate of the pairs above `threshold`, from samples that grow until one holds enough.

    At an `effort` of 1 they cost about a hundredth of an exact search, and at most a second or so.
    """
    rows, total = np.arange(len(job.labels)), cross_pairs(job.labels)
    # They are not worth copying all rows to a GPU.
    roomy = replace(job, budget=Budget.of(None, 0), backend=Backend())
    pairs, most = 2.0**14, effort * min(total / 100, 1 << 26)
    while True:
        sample, share = _subsample(job, rows, pairs / total, seed=0)
        hits = len(above(roomy, sample, threshold))
        if hits >= 50 * effort or pairs >= most or share == 1:
            # A handful of hits says little, and must not be the reason for a refusal.
            return hits / share if hits >= 5 or share == 1 else 0.0
        pairs = min(most, pairs * min(16, 80 * effort / (hits + 1)))


def _threshold_for(job: Job, rows: np.ndarray, count: int) -> float:
    total = cross_pairs(job.labels[rows])
    if total <= max(4 * count, 1 << 12):
        return EVERYTHING
    share = max(min(ESTIMATE_SHARE, 20_000 / count), (1 << 11) / total)
    sample, share = _subsample(job, rows, share, seed=count)
    if not share or len(sample) == len(rows):
        return EVERYTHING
    return threshold_from(closest(job, sample, sample_size(count * share)), count * share)


def _codes_by_class(job: Job, codec: Codec) -> CodeScreen:
    """In the order in which the search meets the rows."""
    order, stage = stable_order(job.labels), ("codes by class", codec.identity)
    parts = tiles.in_parts(job, stage, lambda s: codec.encode(job.backend, job.vectors, order[s]))
    if len(order) <= FEWEST_IN_A_PART:
        parts = [{key: np.concatenate([part[key] for part in parts]) for key in parts[0]}]
    return CodeScreen.of(parts, order, float(codec.scale))


def _blocks(job: Job, rows: np.ndarray) -> Blocks:
    # Smaller blocks on small inputs waste less on the diagonal, and keep every core busy.
    most = int(np.clip(len(rows) // 12, 256, job.backend.block_rows))
    return Blocks.build(rows, job.labels[rows], np.zeros_like(rows), fewest=most // 4, most=most)


def _triangle(blocks: Blocks) -> np.ndarray:
    """How far each block is compared: with the rows before it of other classes, and with itself."""
    first = np.repeat(run_starts(blocks.labels)[:-1], np.diff(run_starts(blocks.labels)))
    return np.where(blocks.labels == MIXED, blocks.starts[1:], blocks.starts[first])
