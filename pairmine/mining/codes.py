"""Making every row's code, and laying the codes out in parts so that a tile needs few of them."""

from collections.abc import Callable

import numpy as np

from pairmine.mining.screen import CodeScreen, Encoder
from pairmine.mining.tiles import Job, tile_rows
from pairmine.runtime.checkpoints import Arrays, Checkpoints
from pairmine.runtime.files.arrays import Array
from pairmine.runtime.machine import spans
from pairmine.runtime.progress import track
from pairmine.runtime.runner import Runner
from pairmine.store.sorting import stable_order

Part = dict[str, Array]
FEWEST_IN_A_PART = 1 << 17


def codes_by_class(job: Job, encoder: Encoder) -> CodeScreen:
    """In the order in which the exact engine meets the rows."""
    order, vectors = stable_order(job.labels), job.vectors
    stage = "codes by class", encoder.identity
    parts = _each_span(job, stage, lambda span: encoder.encode(vectors.select(order[span])))
    if len(order) <= FEWEST_IN_A_PART:
        parts = [{key: np.concatenate([part[key] for part in parts]) for key in parts[0]}]
    return CodeScreen.of(parts, order, float(encoder.scale))


def codes_by_cell(
    job: Job,
    encoder: Encoder,
    assign: Callable[[np.ndarray], np.ndarray],
    stage: str,
    home: Checkpoints | None,
) -> list[Part]:
    """Parts that hold whole cells, with each code's `rows` and `cells`. They are left at `home`.

    It is a sort in two passes, and neither the planner nor any worker holds more than a part.
    `stage` must tell apart any two encoders and ways to `assign` codes to cells.
    """
    vectors = job.vectors

    def encode(span: slice) -> Arrays:
        part = encoder.encode(vectors.select(span))
        rows = np.arange(span.start, span.stop, dtype=np.int32)
        return _by_cell(part | {"cells": assign(part["codes"]), "rows": rows})

    runs = _each_span(job, ("runs", stage), encode)
    cells = [run["cells"][:] for run in runs]
    ends = np.bincount(np.concatenate(cells)).cumsum()
    shares = spans(len(vectors), max(FEWEST_IN_A_PART, 4 * tile_rows(len(vectors))))
    bounds = np.unique([0, *(ends.searchsorted([share.stop for share in shares]) + 1)])
    cuts = np.stack([run.searchsorted(bounds) for run in cells], axis=1)

    def merge(cut: np.ndarray) -> Arrays:
        pieces = [(run, slice(*ends)) for run, ends in zip(runs, cut.T.tolist(), strict=True)]
        return _by_cell({k: np.concatenate([run[k][s] for run, s in pieces]) for k in runs[0]})

    runner = job.runner if home is None else Runner(job.runner.workers, home)
    tasks = [cuts[part : part + 2] for part in range(len(bounds) - 1)]
    with track("Sorting the index"):
        return list(runner.map_lazily(("parts", stage), merge, tasks))


def _each_span(job: Job, stage: object, encode: Callable[[slice], Arrays]) -> list[Part]:
    rows, parts = len(job.vectors), []
    with track("Compressing rows", rows) as advance:
        for part in job.runner.map_lazily(stage, encode, spans(rows, tile_rows(rows))):
            parts.append(part)
            advance(len(part["codes"]))
    return parts


def _by_cell(part: Arrays) -> Arrays:
    order = stable_order(part["cells"])
    return {key: array.take(order, axis=0) for key, array in part.items()}
