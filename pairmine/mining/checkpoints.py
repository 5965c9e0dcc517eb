"""Where a run keeps its finished tiles: beside its output, filed by its data and settings."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pairmine.mining.budget import Budget
from pairmine.mining.options import RESULT, SELECTION, Options
from pairmine.runtime.checkpoints import Checkpoints, name_for
from pairmine.runtime.files.arrays import Array, LazyArray
from pairmine.runtime.files.paths import Location, children
from pairmine.runtime.machine import spans
from pairmine.runtime.runner import Runner, Workers
from pairmine.store import Store, Vectors
from pairmine.store.shards.write import SHARD_BYTES

log = logging.getLogger("pairmine")

PREFIX = "tiles-"


@contextmanager
def resuming(
    store: Store, options: Options, workers: Workers, work: Location | None, notes: list[str]
) -> Iterator[Runner]:
    """A runner that records tiles if the job has an output. Adds to `notes` what it found there."""
    if work is None:
        # Sorting the codes holds them twice.
        fits = Budget.of(options.memory, len(store)).holds_codes(2 * store.width)
        if fits or workers.remote:
            yield Runner(workers)
        else:
            with tempfile.TemporaryDirectory(prefix="pairmine-") as scratch:
                yield Runner(workers, Checkpoints(Path(scratch)))
        return
    settings = options.deciding(SELECTION, RESULT)
    folder = work / f"{PREFIX}{name_for(version('pairmine'), store.fingerprint, settings)}"
    earlier = [entry for entry in children(work) if entry.name.startswith(PREFIX)]
    if earlier and folder not in earlier:
        notes.append("Started afresh: the interrupted run here had other data or settings.")
        log.warning(notes[-1])
    runner = Runner(workers, Checkpoints(folder))
    try:
        yield runner
    except KeyboardInterrupt:
        log.warning("The finished tiles are kept in %s. The same command resumes.", work)
        raise
    if runner.reused and folder in earlier:
        notes.append(f"Resumed an interrupted run, and reused its {runner.reused:,} tiles.")


def within_reach(store: Store, runner: Runner) -> Vectors:
    """The store's vectors, copied to the checkpoints if a cluster's workers could not read them."""
    checkpoints, chunks = runner.checkpoints, store.vectors.chunks
    if checkpoints is None or not runner.workers.remote or isinstance(chunks[0], LazyArray):
        return store.vectors
    whole, pieces = Vectors(chunks), list[Array]()
    checkpoints.folder.mkdir(parents=True, exist_ok=True)
    for span in spans(len(whole), SHARD_BYTES // (whole.width * np.dtype(whole.dtype).itemsize)):
        name = name_for("vectors", span)
        pieces.append(
            (checkpoints.get(name) or checkpoints.put(name, {"rows": whole.raw(span)}))["rows"]
        )
    return Vectors(pieces, store.rows)
