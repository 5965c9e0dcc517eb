"""Time pairmine's engines and their peers, and keep the raw results.

    python -m benchmarks.mining quick
    python -m benchmarks.mining small real hard million --data FOLDER/fashion.parquet --output DIR

`--data` is any labelled embeddings with ten classes; the quick mode needs none.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import pairmine
from benchmarks.meter import machine
from benchmarks.mining import brute, indexes, tables
from benchmarks.mining.cases import GROUPS, OURS, Case
from benchmarks.mining.data import Source
from benchmarks.mining.work import Result, Work, median_run


def ours(work: Work, case: Case, engine: str) -> Iterator[Result]:
    """The whole public call: checks, index, tuning, search, audit, pull set and tables."""
    if case.select == "neighbors":
        selection = {"neighbors": work.k}
    elif case.select == "threshold":
        selection = {"push_above": work.threshold}
    else:
        selection = {"push_pairs": round(work.share * work.cross_pairs)}
    pairs, seconds, peak = median_run(
        lambda: pairmine.mine_pairs(work.X, work.y, engine=engine, **selection)
    )
    i, j = pairs.push["i"].to_numpy(), pairs.push["j"].to_numpy()
    # A count's cutoff is not quite the threshold that the sample suggested.
    floor = pairs.info["lowest_cosine"] + 1e-6 if case.select == "count" else -1
    info = pairs.info
    setting = f"{info['engine']}, {len(i):,} pairs, scanned {info['share_scanned']:.1%}"
    yield Result(f"pairmine {engine}", seconds, work.recall_of(i, j, floor), peak, setting)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--data", type=Path, default=files("pairmine") / "sample" / "shoes.parquet")
    parser.add_argument("--output", type=Path, help="a folder for raw results and plots")
    args = parser.parse_args()
    source, records, made = Source(args.data), [], {}
    pairmine.mine_pairs(*source.real(3000), engine="faiss")  # loads the libraries
    print(machine())
    for group in args.groups:
        start = len(records)
        for case in GROUPS[group]:
            if (key := (case.data, case.rows, case.width)) not in made:
                made = {key: case.rows_from(source)}
            work = case.work(*made[key])
            for name in case.contenders:
                peer = getattr(brute, name, None) or getattr(indexes, name, None)
                for result in ours(work, case, name) if name in OURS else peer(work):
                    facts = {"case": str(case), "data": case.data, "rows": len(work.y)}
                    records.append(facts | asdict(result) | machine())
            print(tables.case_table([r for r in records if r["case"] == str(case)]), flush=True)
        if args.output:
            args.output.mkdir(parents=True, exist_ok=True)
            lines = [json.dumps(record) + "\n" for record in records[start:]]
            (args.output / f"mining-{group}.jsonl").write_text("".join(lines))
    if args.output:
        tables.summarise(args.output)


if __name__ == "__main__":
    main()
