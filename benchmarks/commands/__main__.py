"""Time every command and its Python call, with peak memory, on generated data.

    python -m benchmarks.commands SCRATCH --output benchmarks/results/commands.json
    python -m benchmarks.commands SCRATCH --rows 5000 100000 --shapes wide --commands fit --full

A command is timed in a fresh process, start-up included. The calls on one data set share a process
that has loaded its libraries. Each is timed once, with its input in the page cache. `fit` is given
the mined pairs, and `run` mines its own. The exit status is 1 if a target is missed.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pairmine
from benchmarks.commands import summary
from benchmarks.commands.data import SHAPES, write_data
from benchmarks.commands.steps import METHODS, ONCE, STEPS, Case, Worker, with_needs
from benchmarks.commands.summary import SMALL_RUN_ROWS, WAYS, Record
from benchmarks.meter import Usage, machine

MEDIUM, LARGE = 100_000, 1_000_000
IMAGES = 64
WHOLE_JOBS = ("run", "compare")
LEFT_OUT = (
    "Left out on shapes other than plain, unless --full is given: the command lines; from "
    f"{MEDIUM:,} rows, {' and '.join(WHOLE_JOBS)}; and from {LARGE:,} rows, every call. A call "
    "that the shape bears on is never left out."
)


def plan(args: argparse.Namespace, shape: str, rows: int) -> list[tuple[str, str]]:
    """The commands to time, each with its way. One that another needs is always called."""
    commands = [name for name in args.commands if name in STEPS]
    if args.full or shape == "plain":
        both, wanted = commands, commands
    else:
        costly = STEPS if rows >= LARGE else WHOLE_JOBS if rows >= MEDIUM else ()
        both, wanted = [], [n for n in commands if n not in costly or n in SHAPES[shape].bears_on]
    return [(n, way) for n in with_needs(wanted) for way in (WAYS if n in both else ["call"])]


def sized(args: argparse.Namespace, shape: str, rows: int) -> Iterator[Record]:
    if not (steps := plan(args, shape, rows)):
        return
    with TemporaryDirectory(dir=args.scratch) as folder, Worker(Path(folder)) as worker:
        case = Case(Path(folder), reads_files=SHAPES[shape].files > 1)
        write_data(case.paths["files"], SHAPES[shape], rows)
        for name, way in steps:
            if name != "import" and not case.reads_files:
                shutil.rmtree(case.paths["files"], ignore_errors=True)  # to spare the disk
            record = _timed(case, name, way, worker) | {"shape": shape, "rows": rows}
            if name == "fit" and "error" not in record:
                record["learned_W"] = bool(
                    pairmine.info(case.paths["model"])["chosen"]["shortcuts"]
                )
            yield record


def once(args: argparse.Namespace) -> Iterator[Record]:
    wanted = [name for name in (*ONCE, "run") if name in args.commands]
    for name in wanted if args.model else [name for name in wanted if name != "embed"]:
        with TemporaryDirectory(dir=args.scratch) as folder:
            case = Case(Path(folder), reads_files=True, encoder=args.model)
            facts = {"shape": None, "rows": {"run": SMALL_RUN_ROWS, "embed": IMAGES}.get(name)}
            if name == "run":
                write_data(case.paths["files"], SHAPES["plain"], SMALL_RUN_ROWS)
            elif name == "embed":
                from benchmarks.embed_speed import write_photos

                write_photos(case.paths["files"], IMAGES)
            yield _timed(case, name, "command", None) | facts
            if name in ("demo", "embed"):
                with Worker(Path(folder)) as worker:
                    yield _timed(case, name, "call", worker) | facts


def _timed(case: Case, name: str, way: str, worker: Worker | None) -> Record:
    measure: Callable[[str], Usage] = case.time_command
    if way == "call":
        measure = partial(case.time_call, worker=worker)
    try:
        result = {key: round(value, 3) for key, value in asdict(measure(name)).items()}
    except Exception as error:  # one failure must not cost the other timings
        result = {"error": str(error)}
    return {"command": name, "way": way} | result


def records_of(args: argparse.Namespace) -> Iterator[Record]:
    yield from once(args)
    for shape, rows in product(args.shapes, sorted(args.rows)):
        yield from sized(args, shape, rows)


def notes(args: argparse.Namespace, records: list[Record]) -> list[str]:
    lines = [f"- {name}: {SHAPES[name].description}" for name in args.shapes]
    lines.append(f"- `compare` ran {METHODS}.")
    if unmapped := [r for r in records if r.get("learned_W") is False]:
        cases = dict.fromkeys(f"{r['shape']} at {r['rows']:,}" for r in unmapped)
        lines.append(f"- `fit` found no shortcut, and so learned no W, for {'; '.join(cases)}.")
    if not args.model:
        lines.append("- `embed` was left out, since no --model was named.")
    return lines if args.full else [*lines, f"- {LEFT_OUT}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = [*STEPS, *ONCE]
    parser.add_argument("scratch", type=Path, help="a folder for up to 9 GB, removed as it goes")
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, MEDIUM, LARGE])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--commands", nargs="+", choices=commands, default=commands)
    parser.add_argument("--full", action="store_true", help="leave nothing out on any shape")
    parser.add_argument("--model", help=f"an encoder, to time embed on {IMAGES} images")
    parser.add_argument("--output", type=Path, help="keep the raw results as JSON")
    args = parser.parse_args()
    args.scratch.mkdir(parents=True, exist_ok=True)

    facts, records = machine(), []
    for record in records_of(args):
        records.append(record)
        print(json.dumps(record), file=sys.stderr, flush=True)
        if args.output:
            args.output.write_text(json.dumps({"machine": facts, "records": records}, indent=1))
    verdicts = summary.targets(records)
    print(f"{facts['processor']}, {facts['threads']} threads; {', '.join(facts['blas'])}\n")
    print(summary.table(records), *notes(args, records), "", sep="\n")
    for target, is_met in verdicts.items():
        print(f"- {'Met' if is_met else 'MISSED'}: {target}")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
