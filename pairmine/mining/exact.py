"""The exact engine: every cross-class pair is screened once, and none is missed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from pairmine.devices import map_on_cores, spans
from pairmine.mining import tiles
from pairmine.mining.blocks import Blocks
from pairmine.mining.budget import Budget
from pairmine.mining.edges import TIE, Edges
from pairmine.mining.selection import Selection, cross_pairs
from pairmine.mining.streams import stream
from pairmine.mining.tiles import Collector, Comparison, Job
from pairmine.progress import track

EVERYTHING = -1 - TIE
TILE_BLOCKS = 64
# Each level of the threshold estimate looks at this share of the pairs of the level above.
ESTIMATE_SHARE = 1 / 40


def mine(job: Job, selection: Selection) -> Edges:
    rows = np.arange(len(job.labels), dtype=np.int32)
    if selection.neighbors:
        return neighbours(job, rows, selection.neighbors)
    if selection.push_pairs:
        return closest(job, rows, selection.push_pairs)
    assert selection.push_above is not None
    return above(job, rows, selection.push_above)


def above(job: Job, rows: np.ndarray, threshold: float, count: int | None = None) -> Edges:
    """The pairs among `rows` above `threshold`, or the closest `count` of those."""
    blocks = _blocks(job, rows)
    return run_tiles(
        job,
        _triangle(blocks, TILE_BLOCKS * job.kernels.block_rows),
        cross_pairs(job.labels[rows]),
        threshold,
        count,
    )


def closest(job: Job, rows: np.ndarray, count: int) -> Edges:
    """The closest `count` pairs among `rows`."""
    return lowering_threshold(job, rows, count, lambda floor: above(job, rows, floor, count))


def neighbours(job: Job, queries: np.ndarray, k: int) -> Edges:
    """The `k` nearest other-class rows (j) of each query (i)."""
    blocks = _blocks(job, np.arange(len(job.labels)))
    # In shuffled order the bar rises quickly, and few later rows clear it.
    shuffled = stream("block order").permutation(len(blocks))

    def comparisons(rows: np.ndarray) -> Iterator[Comparison]:
        labels = job.labels[rows]
        for block in shuffled:
            if (places := np.flatnonzero(labels != blocks.labels[block])).size:
                yield blocks[block], places

    ordered = queries[np.argsort(job.labels[queries], kind="stable")]
    return run_neighbour_tiles(job, ordered, comparisons, k, most=4 * job.kernels.block_rows)


def run_tiles(
    job: Job, plan: Iterable[list[Comparison]], work: int | None, above: float, count: int | None
) -> Edges:
    """Run the tiles on all cores and merge their pairs. `work` is the number of comparisons."""

    def run(tile: list[Comparison]) -> tuple[Edges, int]:
        done = sum(len(block) * len(queries) for block, queries in tile)
        with job.kernels.working():
            return tiles.pairs_above(job, tile, above, count), done

    found = Collector(above, count, job.budget)
    with track("Mining pairs", work) as advance:
        for edges, done in map_on_cores(run, plan):
            found.add(edges)
            advance(done)
            if found.unbeatable:
                break
    return found.result()


def run_neighbour_tiles(
    job: Job,
    queries: np.ndarray,
    comparisons: Callable[[np.ndarray], Iterable[Comparison]],
    k: int,
    most: int,
) -> Edges:
    """Find neighbours for runs of at most `most` queries on all cores."""

    def run(span: slice) -> tuple[Edges, int]:
        rows = queries[span]
        with job.kernels.working():
            return tiles.nearest(job, rows, comparisons(rows), k), len(rows)

    size = max(1, min(most, (1 << 20) // k, max(-(-len(queries) // 4), 200)))
    parts = []
    with track("Mining neighbours", len(queries)) as advance:
        for edges, done in map_on_cores(run, spans(len(queries), size)):
            parts.append(edges)
            advance(done)
    return Edges.join(parts).unique()


def lowering_threshold(
    job: Job,
    rows: np.ndarray,
    count: int,
    search: Callable[[float], Edges],
    guess: float | None = None,
) -> Edges:
    """Search above a threshold that should give `count` pairs, lowering it while it gives fewer."""
    aim = count
    while True:
        threshold = _threshold_for(job, rows, aim) if guess is None else guess
        edges = search(threshold)
        if len(edges) >= count or threshold == EVERYTHING:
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


def design_effect(edges: Edges, values: np.ndarray | None = None) -> float:
    """How much more a sum over sampled pairs varies because pairs share their rows."""
    values = np.ones(len(edges)) if values is None else values
    places = np.unique(np.concatenate([edges.i, edges.j]), return_inverse=True)[1]
    by_row = np.bincount(places, np.tile(values, 2))
    return max(1.0, float(by_row @ by_row / max(values @ values, 1e-12)) - 1)


def subsample(job: Job, rows: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, float]:
    """Random rows that hold about `share` of the cross-class pairs, and the share they do hold."""
    size = min(len(rows), max(2, round(len(rows) * np.sqrt(share))))
    sample = np.sort(stream("threshold", seed).choice(rows, size, replace=False))
    return sample, cross_pairs(job.labels[sample]) / max(1, cross_pairs(job.labels[rows]))


def count_above(job: Job, threshold: float, effort: float = 1) -> float:
    """An estimate of the pairs above `threshold`, from samples that grow until one holds enough.

    At an `effort` of 1 they cost about a hundredth of an exact search, and at most a second or so.
    """
    rows, total = np.arange(len(job.labels)), cross_pairs(job.labels)
    roomy = replace(job, budget=Budget.of(None, 0))
    pairs, most = 2.0**14, effort * min(total / 100, 1 << 26)
    while True:
        sample, share = subsample(job, rows, pairs / total, seed=0)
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
    sample, share = subsample(job, rows, share, seed=count)
    if not share or len(sample) == len(rows):
        return EVERYTHING
    return threshold_from(closest(job, sample, sample_size(count * share)), count * share)


def _blocks(job: Job, rows: np.ndarray) -> Blocks:
    # Smaller blocks on small inputs waste less on the diagonal, and keep every core busy.
    most = int(np.clip(len(rows) // 12, 256, job.kernels.block_rows))
    return Blocks.build(rows, job.labels[rows], np.zeros_like(rows), fewest=most // 4, most=most)


def _triangle(blocks: Blocks, tile_queries: int) -> Iterator[list[Comparison]]:
    """Each block against the rows before it, bar those of its own class, and against itself."""
    end = 0
    for block, label in enumerate(blocks.labels):
        if label < 0:
            end = blocks.starts[block + 1]
        elif block == 0 or label != blocks.labels[block - 1]:
            end = blocks.starts[block]
        for span in spans(end, tile_queries):
            yield [(blocks[block], blocks.order[span])]
