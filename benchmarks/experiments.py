"""The paper's experiments, on any data with train and test splits and attribute columns.

python -m benchmarks.experiments DATA --groups a,b [--only ablations ...] [--encoders DATA...]
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import pairmine
from pairmine.eval.experiments import EXPERIMENTS, Study, encoders


def tables(args: argparse.Namespace):
    size = {"steps": args.steps, "seeds": args.seeds}
    study = Study.of(pairmine.open(args.data), groups=args.groups, **size)
    studies = {args.data.name: study}
    for path in args.encoders:
        store = pairmine.open(path)
        groups = [name for name in study.test.attributes if name in store.column_names]
        studies[path.name if path.name not in studies else str(path)] = Study.of(
            store, groups=groups, **size
        )
    for name in args.only:
        yield EXPERIMENTS[name](study)
    if args.encoders:
        yield encoders(studies)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--groups", required=True, help="attribute columns, such as a,b")
    parser.add_argument("--only", nargs="*", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument(
        "--encoders", nargs="+", type=Path, default=[], help="embeddings from other encoders"
    )
    parser.add_argument("--steps", type=int, default=1000, help="fewer raise the learning rate")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, help="keep the tables as JSON")
    args = parser.parse_args()

    results = []
    try:
        for table in tables(args):
            print(table, end="\n\n", flush=True)
            results.append(asdict(table))
    except pairmine.PairmineError as error:
        parser.exit(1, f"Error: {error}\n")
    if args.output:
        args.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
