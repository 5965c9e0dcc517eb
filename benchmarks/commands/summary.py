"""The raw results as a Markdown table, and whether they meet the targets."""

from itertools import pairwise
from typing import Any

Record = dict[str, Any]
WAYS = ("command", "call")
HELP_SECONDS = 0.3
SMALL_RUN_ROWS, SMALL_RUN_SECONDS = 8000, 30
# Time may grow this much faster than the rows. Times under SHORTEST_SECONDS are mostly noise.
GROWTH_SLACK = 2
SHORTEST_SECONDS = 0.1


def table(records: list[Record]) -> str:
    sizes = sorted({record["rows"] for record in _sized(records)})
    lines = [
        "Seconds as a command / as its Python call, and the higher peak of memory. Growth is the "
        "call's time over its time at the size before.\n",
        "| Shape | Command | " + " | ".join(f"{rows:,} rows" for rows in sizes) + " | Growth |",
        "|---" * (len(sizes) + 3) + "|",
    ]
    for (shape, command), runs in _by_step(_sized(records)).items():
        cells = [_cell([run for run in runs if run["rows"] == rows]) for rows in sizes]
        growth = ", ".join(f"{b['seconds'] / a['seconds']:.1f}x" for a, b in _steps_up(runs))
        lines.append(f"| {shape} | {command} | {' | '.join(cells)} | {growth} |")
    once = _by_step([record for record in records if record["shape"] is None])
    singles = [f"- {_title(runs[0])}: {_cell(runs)}" for runs in once.values()]
    return "\n".join([*lines, "", *singles]).rstrip()


def targets(records: list[Record]) -> dict[str, bool]:
    """Each target that these records can judge, and whether it is met."""
    verdicts = {f"{_title(r)} works as a {r['way']}": False for r in records if "error" in r}
    limits = {"help": HELP_SECONDS, "run": SMALL_RUN_SECONDS}
    for record in records:
        limit = limits.get(record["command"])
        if limit and record["shape"] is None and "seconds" in record:
            verdicts[f"{_title(record)} within {limit} s"] = record["seconds"] <= limit
    growths = {
        f"{_title(larger)}, from {smaller['rows']:,}": larger["seconds"]
        / max(smaller["seconds"], SHORTEST_SECONDS)
        / (larger["rows"] / smaller["rows"])
        for runs in _by_step(_sized(records)).values()
        for smaller, larger in _steps_up(runs)
    }
    # The highest is always named, and any others that miss.
    for name, growth in growths.items():
        if growth > GROWTH_SLACK or growth == max(growths.values()):
            target = f"Time per row grows at most {GROWTH_SLACK}x ({growth:.1f}x for {name})"
            verdicts[target] = growth <= GROWTH_SLACK
    return verdicts


def _sized(records: list[Record]) -> list[Record]:
    return [record for record in records if record["shape"] is not None]


def _by_step(records: list[Record]) -> dict[tuple[str, str], list[Record]]:
    steps: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        steps.setdefault((record["shape"], record["command"]), []).append(record)
    return steps


def _steps_up(runs: list[Record]) -> list[tuple[Record, Record]]:
    """Calls at neighbouring sizes. A command's start-up would hide its growth."""
    calls = [run for run in runs if run["way"] == "call" and "seconds" in run]
    return list(pairwise(sorted(calls, key=lambda run: run["rows"])))


def _cell(runs: list[Record]) -> str:
    if not runs:
        return ""
    times = {run["way"]: _seconds(run) for run in runs}
    peak = max(run.get("peak_gb", 0) for run in runs)
    return f"{' / '.join(times.get(way, '-') for way in WAYS)}, {peak:.1f} GB"


def _seconds(run: Record) -> str:
    return "failed" if "error" in run else f"{run['seconds']:.{2 if run['seconds'] < 1 else 1}f}"


def _title(record: Record) -> str:
    size = f" on {record['rows']:,} rows" if record["rows"] else ""
    return f"`{record['command']}`{size}" + (f" of {record['shape']}" if record["shape"] else "")
