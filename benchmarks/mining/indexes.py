"""Peers that search an index, each tuned against the true answer at no charge.

Their time is normalising, building and searching. Searching is timed on the rows that score
recall and scaled up. Rescoring, sorting and removing repeats are left out, in their favour.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import faiss
import numpy as np

from benchmarks.mining.work import Result, Work, median_run, timed

# Quantised scores are off by a little, so the radius must be wider than the threshold.
SQ8_SLACK = 1e-3
HNSW_MOST_ROWS = 70_000


@dataclass
class Part:
    """An index's rows, and all the rows that must search it."""

    rows: np.ndarray
    queries: np.ndarray


def layouts(work: Work) -> dict[str, list[Part]]:
    """Per-class indexes skip same-class work. One shared index is better for many classes."""
    y, everything = work.y, np.arange(len(work.y))
    by_size = np.argsort(np.bincount(y), kind="stable")
    rank = np.argsort(by_size)[y]
    found = {} if len(by_size) == 2 else {"shared": [Part(everything, everything)]}
    if len(by_size) <= (2 if work.k else 10):
        found["per class"] = [
            Part(everything[rank == r], everything[rank != r if work.k else rank < r])
            for r in range(0 if work.k else 1, len(by_size))
        ]
    return found


def ivf(work: Work) -> Iterator[Result]:
    """IVFFlat and IVF-SQ8, at two or three list counts, with the fewest probes that will do."""
    factors = (0.5, 1.5) if len(work.y) > 200_000 else (0.3, 0.7, 1.5)
    for layout, parts in layouts(work).items():
        for factor in factors:
            lists = [max(1, round(factor * len(part.rows) ** 0.5)) for part in parts]
            for codec in ("Flat", "SQ8") if factor == factors[-1] else ("Flat",):
                names = [f"IVF{count},{codec}" for count in lists]
                built = timed(lambda n=names, p=parts: list(map(_build, [work] * len(p), p, n)))
                efforts = np.unique(np.geomspace(1, max(lists), 24).round()).astype(int).tolist()
                search = _searcher(
                    work, faiss.SearchParametersIVF, "nprobe", SQ8_SLACK * (codec == "SQ8")
                )
                yield from _tune(
                    work,
                    f"FAISS IVF {codec}",
                    f"{layout}, {names[-1]}",
                    parts,
                    built,
                    search,
                    efforts,
                )


def hnsw(work: Work) -> Iterator[Result]:
    if len(work.y) > HNSW_MOST_ROWS:
        # More rows mean a deeper graph and more pairs per row, so this flatters it.
        step = len(work.y) / HNSW_MOST_ROWS
        for result in hnsw(replace(work, X=work.X[:HNSW_MOST_ROWS], y=work.y[:HNSW_MOST_ROWS])):
            setting = f"{result.setting}; a lower bound from {HNSW_MOST_ROWS:,} rows"
            yield replace(result, seconds=result.seconds * step, setting=setting, extrapolated=True)
        return
    parts = next(iter(layouts(work).values()))
    built = timed(lambda: [_build(work, part, "HNSW16") for part in parts])

    # Its range search aborts the process on a long batch, so it is asked for neighbours.
    def search(index: faiss.Index, part: Part, queries: np.ndarray, effort: int) -> tuple:
        params = faiss.SearchParametersHNSW(efSearch=effort)
        hits = index.search(work.unit[queries], 2 * effort, params=params)[1]
        return np.repeat(queries, 2 * effort), part.rows[hits.ravel()]

    yield from _tune(
        work, "FAISS HNSW", "HNSW16", parts, built, search, [2**p for p in range(3, 12)]
    )


def flat(work: Work) -> Iterator[Result]:
    parts = [*layouts(work).values()][-1]
    built = timed(lambda: [_build(work, part, "Flat") for part in parts])
    yield from _tune(work, "FAISS Flat", "", parts, built, _searcher(work, None, "", 0), [1])


def usearch(work: Work) -> Iterator[Result]:
    """It has no range search, so the effort is how many neighbours each query asks for."""
    from usearch.index import Index

    def build(part: Part) -> Index:
        index = Index(ndim=work.X.shape[1], metric="ip", dtype="f32", expansion_add=40)
        index.add(np.arange(len(part.rows)), work.unit[part.rows])
        return index

    def search(index: Index, part: Part, queries: np.ndarray, effort: int) -> tuple:
        index.expansion_search = effort
        keys = index.search(work.unit[queries], effort).keys.astype(np.int64)
        return np.repeat(queries, effort), part.rows[keys.ravel() % len(part.rows)]

    parts = next(iter(layouts(work).values()))
    built = timed(lambda: [build(part) for part in parts])
    yield from _tune(work, "USearch", "", parts, built, search, [2**p for p in range(3, 11)])


def _build(work: Work, part: Part, name: str) -> faiss.Index:
    vectors = work.unit if len(part.rows) == len(work.y) else work.unit[part.rows]
    index = faiss.index_factory(vectors.shape[1], name, faiss.METRIC_INNER_PRODUCT)
    if name.startswith("IVF"):
        # The defaults train on ten times the rows, for next to no gain.
        index.cp.niter, index.cp.min_points_per_centroid, index.cp.spherical = 5, 1, True
        index.train(vectors[:: max(1, len(vectors) // (24 * index.nlist))])
    index.add(vectors)
    return index


def _searcher(work: Work, parameters: type | None, knob: str, slack: float) -> Callable:
    def search(index: faiss.Index, part: Part, queries: np.ndarray, effort: int) -> tuple:
        options = {knob: effort} if parameters else {}
        if not work.k:
            params = parameters(**options) if parameters else None
            starts, _, hits = index.range_search(
                work.unit[queries], work.threshold - slack, params=params
            )
            return np.repeat(queries, np.diff(starts.astype(np.int64))), part.rows[hits]
        shared, hits = len(part.rows) == len(work.y), np.empty((len(queries), work.k), np.int64)
        for label in np.unique(work.y[queries]):
            allowed = np.packbits(work.y != label, bitorder="little") if shared else None
            chosen = options | ({"sel": faiss.IDSelectorBitmap(allowed)} if shared else {})
            params = (parameters or faiss.SearchParameters)(**chosen) if chosen else None
            own = work.y[queries] == label
            hits[own] = index.search(work.unit[queries[own]], work.k, params=params)[1]
        return np.repeat(queries, work.k), part.rows[hits.ravel()]

    return search


def _tune(
    work: Work,
    name: str,
    setting: str,
    parts: list[Part],
    built: tuple,
    search: Callable,
    efforts: list[int],
) -> Iterator[Result]:
    """Each effort that bisection tries, on the way to the least that reaches the recall."""
    indexes, building, peak = built
    true_i, true_j, _ = work.truth
    n = np.int64(len(work.y))
    # Up to 3,000 true pairs score the recall. Either of a pair's rows may be the one to find it.
    picks = np.random.default_rng(0).permutation(len(true_i))[: len(true_i) if work.k else 3000]
    true_i, true_j = true_i[picks], true_j[picks]
    ends = work.sample if work.k else np.union1d(true_i, true_j)

    def ask(rows: np.ndarray, effort: int) -> np.ndarray:
        found = [
            search(index, part, queries, effort)
            for index, part in zip(indexes, parts, strict=True)
            if len(queries := np.intersect1d(rows, part.queries, assume_unique=True))
        ]
        i, j = map(np.concatenate, zip(*found, strict=True))
        return i * n + j

    def recall_at(effort: int) -> float:
        keys = ask(ends, effort)
        hits = np.isin(true_i * n + true_j, keys)
        return float((hits if work.k else hits | np.isin(true_j * n + true_i, keys)).mean())

    def report(effort: int, recall: float) -> Result:
        timings = []
        for index, part in zip(indexes, parts, strict=True):
            queries = part.queries[:: max(1, len(part.queries) // len(work.sample))]
            seconds = median_run(lambda i=index, p=part, q=queries: search(i, p, q, effort), 0.05)[
                1
            ]
            timings.append(seconds * len(part.queries) / len(queries))
        seconds = work.normalising + building + sum(timings)
        scaled = any(len(part.queries) >= 2 * len(work.sample) for part in parts)
        return Result(name, seconds, recall, peak, f"{setting} at {effort}".strip(), scaled)

    # Doubling from below, then bisection, never pays for a needlessly deep search.
    low, high, recalls = -1, 0, {}
    while (recalls.setdefault(high, recall_at(efforts[high]))) < work.recall and high < len(
        efforts
    ) - 1:
        low, high = high, min(high + 3, len(efforts) - 1)
    while high - low > 1 and recalls[high] >= work.recall:
        middle = (low + high) // 2
        recalls[middle] = recall_at(efforts[middle])
        low, high = (low, middle) if recalls[middle] >= work.recall else (middle, high)
    for place in {max(low, 0), high}:
        yield report(efforts[place], recalls[place])
