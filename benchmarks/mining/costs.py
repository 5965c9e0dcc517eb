"""What each kind of tile costs at two sizes, and estimates for sizes that were not run.

    python -m benchmarks.mining.costs FOLDER/fashion.parquet SCRATCH --rows 1000000 10000000

Stores are generated in SCRATCH if they are not there. Each cost is fitted as a n + b n^1.5, since
the inverted lists, and the rows in each, both grow as the square root of the rows n.
"""

import argparse
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.meter import machine, watching
from benchmarks.mining.scale import make_store
from pairmine.mining.options import Options
from pairmine.mining.run import mine
from pairmine.runtime import progress
from pairmine.runtime.outputs import lock_output
from pairmine.runtime.runner import Workers
from pairmine.store import as_store

SERIAL = "Planning and merging, in one process"
STAGES = {
    "Compressing rows": "Codes and lists",
    "Sorting the index": "Codes and lists",
    "Mining pairs": "Pilot, search and audit",
    "Sampling pull pairs": "Pull pairs",
}


class TimedWorkers(Workers):
    """Adds up the tiles' processor time, by the progress bar that is showing."""

    def __init__(self, bars: progress.Recorder) -> None:
        super().__init__()
        self.bars, self.seconds = bars, Counter[str]()

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
        def timed(task: Any) -> tuple[Any, float]:
            start = time.thread_time()
            return function(task), time.thread_time() - start

        showing = [description for description, _, _ in self.bars.state().values()]
        for result, seconds in super().map(timed, tasks):
            self.seconds[STAGES[showing[-1]] if showing else "Codes and lists"] += seconds
            yield result


def measure(store: Path) -> dict[str, float]:
    shutil.rmtree(store / "index", ignore_errors=True)
    output, bars = store.with_name("pairs"), progress.Recorder()
    progress.display.set(bars)
    workers, start = TimedWorkers(bars), time.process_time()
    options = Options(engine="faiss", memory="4G")
    with watching(os.getpid()) as usage, lock_output(output, "pair set", overwrite=True) as lock:
        mine(as_store(store), options, workers, lock.work).save(lock, overwrite=True)
        seconds, work = time.process_time() - start, _gigabytes(lock.work)
    print(f"{store.name}: {usage.seconds:.0f} s, with a peak of {usage.peak_gb:.1f} GB", flush=True)
    costs = {f"{name}, core-seconds": spent for name, spent in workers.seconds.items()}
    costs[f"{SERIAL}, core-seconds"] = seconds - workers.seconds.total()
    index = _gigabytes(store / "index")
    disk = {"Store": _gigabytes(store) - index, "Index": index, "Recorded tiles": work}
    disk["Pair set"] = _gigabytes(output)
    return costs | {f"{name}, GB": size for name, size in disk.items()}


def extrapolate(rows: list[int], costs: list[float], to: float) -> float:
    roots, per_row = np.sqrt(rows), np.divide(costs, rows)
    growth = max(0, (per_row[1] - per_row[0]) / (roots[1] - roots[0]))
    return to * (per_row[1] + growth * (np.sqrt(to) - roots[1]))


def _gigabytes(folder: Any) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--width", type=int, default=768)
    args, runs = parser.parse_args(), []
    for rows in args.rows:
        store = args.scratch / f"{rows}x{args.width}"
        make_store(args.data, store, rows, args.width)
        runs.append(measure(store))
    print(machine(), "\n")
    print("| | {:,} rows | {:,} rows | 100M, estimated | 1B, estimated |".format(*args.rows))
    print("|---|---|---|---|---|")
    for name in runs[0]:
        costs = [run[name] for run in runs]
        costs += [extrapolate(args.rows, costs, to) for to in (1e8, 1e9)]
        print(f"| {name} | " + " | ".join(f"{float(f'{c:.2g}'):,.10g}" for c in costs) + " |")


if __name__ == "__main__":
    main()
