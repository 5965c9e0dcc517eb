"""Stop real processes at seeded points, or fill their disk, and check what they leave.

    python -m benchmarks.survival SCRATCH --points 72
    python -m benchmarks.survival SCRATCH --full --points 24  # SCRATCH is a small file system

After each stop the output must be the old one or the new one, whole. The same command must then
give what an unbroken run gives, compute no recorded tile again, and leave nothing else behind.
"""

import argparse
import io
import json
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairmine
from pairmine.runtime.manifests import kind_of

# Each case: the command that makes the old output, if any, and the one that is stopped.
OLD_PAIRS = "mine a.parquet -o out --push-pairs 10 --engine exact"
CASES = {
    "mine, faiss": (None, "mine store -o out --engine faiss"),
    "mine, exact": (OLD_PAIRS, "mine store -o out --engine exact --overwrite"),
    "import": ("import b.parquet -o out", "import a.parquet -o out --overwrite"),
    "mine, neighbours": (None, "mine a.parquet -o out --engine faiss --neighbors 2"),
    "append": ("import a.parquet -o out", "import b.parquet -o out --append"),
    "fit": ("fit b.parquet -o out --method linear", "fit a.parquet -o out --steps 20 --overwrite"),
}
CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "ctypes.dlsym")

# Children are forked from a server that has loaded the libraries and has run nothing.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pairmine.mining.run", "pairmine.projection", "faiss", __name__])


@dataclass(frozen=True)
class Stop:
    change: int  # the signal comes at this change to the file system
    delay: float  # or this many seconds after it, in the middle of whatever runs then
    signal: int


@dataclass(frozen=True)
class Outcome:
    status: int
    changes: int = 0
    recorded: tuple[str, ...] = ()  # the names of the tiles that it computed
    stderr: str = ""


def run(line: str, folder: Path, stop: Stop | None = None) -> Outcome:
    reader, writer = PROCESSES.Pipe(duplex=False)
    child = PROCESSES.Process(target=_child, args=(line, folder, stop, writer))
    child.start()
    writer.close()
    try:
        return Outcome(*reader.recv())
    except EOFError:
        return Outcome(-1)
    finally:
        child.join()


def _child(line: str, folder: Path, stop: Stop | None, pipe: Any) -> None:
    from pairmine.cli import app
    from pairmine.store.shards import write

    write.SHARD_BYTES = 1 << 20  # so that small data has several
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    changes, recorded, stderr = count(), [], io.StringIO()
    timer = stop and threading.Timer(stop.delay, os.kill, (os.getpid(), stop.signal))

    def watch(event: str, args: tuple) -> None:
        if event == "os.rename" and str(args[1]).endswith(".safetensors"):
            recorded.append(Path(args[1]).name)
        is_change = event in CHANGES or (event == "open" and args[2] & os.O_CREAT)
        if is_change and next(changes) == (stop and stop.change) and stop and timer:
            timer.start() if stop.delay else timer.run()

    sys.addaudithook(watch)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(stderr):
            app(line.split())
    except SystemExit as end:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        pipe.send((end.code, next(changes), tuple(recorded), stderr.getvalue()))
    os._exit(0)


def content(path: Path) -> Any:
    """What a user would read from an output, in a form that compares."""
    if not path.exists():
        return None
    pairmine.info(path, verify=True)
    if kind_of(path) == "pair set":
        pairs = pairmine.Pairs.load(path)
        assert pq.read_table(path / "push").equals(pairs.push)
        return pairs.push, pairs.pull
    if kind_of(path) == "store":
        store = pairmine.open(path)
        return store.to_numpy().tobytes(), store.table()
    return (path / "weights.safetensors").read_bytes()


def make_inputs(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(60, 48))
    for name, size in (("a", rows), ("b", rows // 2)):
        X = (rng.choice(centres, size) + rng.normal(size=(size, 48)) / 2) / np.arange(1, 49) ** 0.7
        table = {"embedding": list(X.astype(np.float32)), "label": rng.integers(3, size=size)}
        pq.write_table(pa.table(table), folder / f"{name}.parquet")
    assert run("import a.parquet -o store", folder).status == 0


class Trial:
    """One case, with the result of an unbroken run to compare with."""

    def __init__(self, case: str, folder: Path) -> None:
        (self.first, self.line), self.folder, self.out = CASES[case], folder, folder / "out"
        self.reset()
        self.old, self.unbroken = content(self.out), run(self.line, folder)
        self.new, self.files = content(self.out), sorted(folder.iterdir())
        assert self.unbroken.status == 0 and self.new != self.old, self.unbroken

    def reset(self) -> None:
        for path in ("out", ".out.partial", "store/index"):
            shutil.rmtree(self.folder / path, ignore_errors=True)
        assert self.first is None or run(self.first, self.folder).status == 0

    def stop(self, rng: np.random.Generator, how: int) -> str:
        delay = rng.choice([0, rng.uniform(0, 0.03)])
        self.reset()
        run(self.line, self.folder, Stop(int(rng.integers(self.unbroken.changes)), delay, how))
        return self._recover()

    def fill(self, rng: np.random.Generator) -> str:
        ballast = self.folder / "ballast"
        self.reset()
        room = int(2 ** rng.uniform(10, 21.5))
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.folder).free - room)
        outcome = run(self.line, self.folder)
        ballast.unlink()
        if outcome.status:
            assert outcome.stderr.count("\n") == 1 and "disk filled up" in outcome.stderr, outcome
            assert content(self.out) == self.old
        return self._recover()

    def _recover(self) -> str:
        left = content(self.out)
        assert left in (self.old, self.new), "the output is neither the old nor the new one"
        if left == self.new:
            return "finished"
        done = {file.name for file in self.folder.glob(".out.partial/tiles-*/*.safetensors")}
        again = run(self.line, self.folder)
        assert again.status == 0 and content(self.out) == self.new, again
        assert not done & {*again.recorded}, "finished tiles were computed again"
        assert sorted(self.folder.iterdir()) == self.files, "something was left behind"
        return "resumed" if done else "started again"


def survive(folder: Path, points: int, cases: list[str], full: bool, rows: int) -> Counter[str]:
    """Raises at the first point that goes wrong. Returns how the others ended."""
    make_inputs(folder, rows)
    endings: Counter[str] = Counter()
    for place, case in enumerate(cases):
        trial = Trial(case, folder)
        for point in range(place, points, len(cases)):
            rng, how = np.random.default_rng(point), signal.SIGKILL
            if point // len(cases) % 4 == 1:
                how = signal.SIGINT
            try:
                ending = trial.fill(rng) if full else trial.stop(rng, how)
            except Exception as error:
                error.add_note(f"Case {case!r}, point {point}.")
                raise
            endings[f"{'full disk' if full else how.name}: {ending}"] += 1
    return endings


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--points", type=int, default=72)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", type=int, default=12_000)
    parser.add_argument("--full", action="store_true", help="fill the file system of SCRATCH")
    args = parser.parse_args()
    folder = args.scratch.resolve() / "survival"
    folder.mkdir(parents=True)
    if args.full and shutil.disk_usage(folder).total > 1 << 30:
        folder.rmdir()
        parser.error("--full fills the disk, so SCRATCH must be on one of its own, under 1 GB")
    endings = survive(folder, args.points, args.cases, args.full, args.rows)
    print(json.dumps(dict(sorted(endings.items())), indent=1))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
