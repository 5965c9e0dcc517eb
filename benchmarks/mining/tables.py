"""Tables and plots from the raw results."""

import json
from itertools import groupby
from pathlib import Path

TARGET_RECALL = 0.99


def best(records: list[dict]) -> dict[str, dict]:
    """Each contender's fastest run that reaches the recall, or else its highest recall."""

    def rank(record: dict) -> tuple[float, float]:
        return -min(record["recall"] or 0, TARGET_RECALL), record["seconds"]

    names = dict.fromkeys(record["contender"] for record in records)
    return {name: min((r for r in records if r["contender"] == name), key=rank) for name in names}


def case_table(records: list[dict]) -> str:
    lines = [f"\n{records[0]['case']}"]
    for name, record in best(records).items():
        recall = "" if record["recall"] is None else f"recall {record['recall']:.4f}"
        peak = "" if record["peak_mb"] is None else f"{record['peak_mb']:,.0f} MB"
        lines.append(
            f"  {name:18} {_seconds(record):>9} s  {recall:13} {peak:>9}  {record['setting']}"
        )
    return "\n".join(lines)


def summarise(folder: Path) -> None:
    """Print one table of every result in `folder`, and draw the plots there."""
    files = sorted(folder.glob("mining-*.jsonl"))
    records = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    cases = {case: list(rows) for case, rows in groupby(records, lambda record: record["case"])}
    print(
        "\n| Case | faiss | Recall | exact | auto | Tiled float32 | Best FAISS "
        "| Tiled / faiss | FAISS / faiss |"
    )
    print("|---" * 9 + "|")
    for case, rows in cases.items():
        tops = best(rows)
        ours, tiled = tops["pairmine faiss"], tops.get("tiled float32")
        rivals = [
            r
            for name, r in tops.items()
            if name.startswith("FAISS") and (r["recall"] or 1) >= TARGET_RECALL
        ]
        rival = min(rivals, key=lambda record: record["seconds"], default=None)
        others = [tops.get("pairmine exact"), tops.get("pairmine auto"), tiled, rival]
        ratios = [f"{r['seconds'] / ours['seconds']:.1f}" if r else "" for r in (tiled, rival)]
        cells = [case, _seconds(ours), f"{ours['recall']:.3f}", *map(_seconds, others), *ratios]
        print(f"| {' | '.join(cells)} |")
    _plot(cases, folder / "mining.png")


def _seconds(record: dict | None) -> str:
    if record is None:
        return ""
    seconds = record["seconds"]
    return "~" * record["extrapolated"] + (
        f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:#.3g}"
    )


def _plot(cases: dict[str, list[dict]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    by_recall, by_size = figure.subplots(1, 2)
    alike = {case: rows for case, rows in cases.items() if ", 2 classes, threshold 0.006%" in case}
    alike = {case: rows for case, rows in alike.items() if rows[0]["data"] in ("real", "synthetic")}
    if not alike:
        return
    title, shown = max(
        alike.items(), key=lambda item: (item[1][0]["data"] == "real", item[1][0]["rows"])
    )
    for colour, name in enumerate(best(shown)):
        style = {"label": name, "color": f"C{colour}", "marker": "o"}
        points = [
            (r["recall"], r["seconds"]) for r in shown if r["contender"] == name and r["recall"]
        ]
        if points:
            by_recall.plot(*zip(*points, strict=True), linestyle="", **style)
        runs = [tops[name] for rows in alike.values() if name in (tops := best(rows))]
        sizes = {r["rows"]: r["seconds"] for r in sorted(runs, key=lambda r: r["data"] == "real")}
        by_size.plot(*zip(*sorted(sizes.items()), strict=True), **style)
    by_recall.set(title=title, xlabel="recall", ylabel="seconds", yscale="log")
    by_size.set(title="Two classes, 0.006% of pairs; the largest is synthetic")
    by_size.set(xlabel="rows", ylabel="seconds", xscale="log", yscale="log")
    by_size.legend(fontsize="small")
    figure.savefig(file, dpi=110)
