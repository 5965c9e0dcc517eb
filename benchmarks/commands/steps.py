"""Each command, as a command line and as its Python call."""

import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pairmine
from benchmarks.commands.data import GROUP
from benchmarks.meter import Usage, run_command, watching

METHODS = "linear,group-balanced"


@dataclass(frozen=True)
class Step:
    """Both forms name their files by the keys of `Case.paths`."""

    line: str
    call: Callable[..., Any]
    needs: tuple[str, ...] = ("import",)  # the commands whose outputs it reads
    output: str = "output"


def _fit(data: Path, pairs: Path, model: Path, **_: Any) -> None:
    pairmine.Debiaser().fit(pairmine.open(data), pairs=pairs).save(model)


STEPS = {
    "import": Step(
        "import {files} -o {store}",
        lambda files, store, **_: pairmine.import_data(files, store),
        needs=(),
        output="store",
    ),
    "info": Step("info {data}", lambda data, **_: pairmine.info(data)),
    "mine": Step(
        "mine {data} -o {pairs}",
        lambda data, pairs, **_: pairmine.mine_pairs(data, output=pairs),
        output="pairs",
    ),
    "fit": Step("fit {data} --pairs {pairs} -o {model}", _fit, ("import", "mine"), "model"),
    "transform": Step(
        "transform {model} {data} -o {output}",
        lambda model, data, output, **_: pairmine.transform(model, data, output),
        ("import", "mine", "fit"),
    ),
    "predict": Step(
        "predict {model} {data} -o {table}",
        lambda model, data, table, **_: pairmine.predict(model, data, table),
        ("import", "mine", "fit"),
        "table",
    ),
    "eval": Step(
        f"eval {{model}} {{data}} --groups {GROUP}",
        lambda model, data, **_: pairmine.evaluate(model, data, groups=GROUP),
        ("import", "mine", "fit"),
    ),
    "run": Step(
        f"run {{data}} -o {{output}} --groups {GROUP}",
        lambda data, output, **_: pairmine.run(data, output, groups=GROUP),
    ),
    "compare": Step(
        f"compare {{data}} --groups {GROUP} --methods {METHODS}",
        lambda data, **_: pairmine.compare(data, groups=GROUP, methods=METHODS),
    ),
}
# These read no embeddings, so they are timed once.
ONCE = {
    "help": Step("--help", lambda **_: None),
    "demo": Step("demo", lambda **_: pairmine.demo()),
    "embed": Step(
        "embed {files} -o {output} --model {encoder}",
        lambda files, output, encoder, **_: pairmine.embed(files, output, model=encoder),
    ),
}


def with_needs(commands: Iterable[str]) -> list[str]:
    """In an order in which they can run."""
    wanted = {name for command in commands for name in (command, *STEPS[command].needs)}
    return [name for name in STEPS if name in wanted]


@dataclass(frozen=True)
class Case:
    """One data set and its outputs, all in `folder`."""

    folder: Path
    reads_files: bool = False  # in place of the store that `import` made of them
    encoder: str | None = None

    @property
    def paths(self) -> dict[str, Any]:
        paths = {
            name: self.folder / name for name in ("files", "store", "pairs", "model", "output")
        }
        data = paths["files" if self.reads_files else "store"]
        table = self.folder / "predictions.parquet"
        return paths | {"data": data, "table": table, "encoder": self.encoder}

    def time_command(self, name: str) -> Usage:
        step = self._cleared(name)
        return run_command(*(word.format(**self.paths) for word in step.line.split()), quiet=True)

    def time_call(self, name: str, worker: "Worker") -> Usage:
        self._cleared(name)
        with watching(worker.pid) as usage:
            worker.submit(_call, name, self.paths).result()
        return usage

    def _cleared(self, name: str) -> Step:
        """No timing may reuse an index, or pay for the writes of the one before."""
        step, paths = (STEPS | ONCE)[name], self.paths
        paths["table"].unlink(missing_ok=True)
        for folder in (paths[step.output], paths["output"], paths["store"] / "index"):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        return step


class Worker(ProcessPoolExecutor):
    """One process for Python calls, which has already loaded every library that they use."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(1, get_context("spawn"))
        self.pid = self.submit(_warm_up, scratch / "warm-up").result()


def _warm_up(output: Path) -> int:
    import faiss  # noqa: F401

    pairmine.demo(output)
    shutil.rmtree(output)
    return os.getpid()


def _call(name: str, paths: dict[str, Any]) -> None:
    (STEPS | ONCE)[name].call(**paths)
