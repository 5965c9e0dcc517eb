"""Worst-group and mean-group accuracy of each method, as the mean over seeds.

    python -m benchmarks.accuracy --suite POOLS [--held-out] [--flip 0.03]
    python -m benchmarks.accuracy FILE.parquet...

A file needs `train` and `test` splits; its other columns are taken as attributes.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import pairmine
from benchmarks import suite
from pairmine.store import as_store

METHODS = ("plain", "paper", "paper tuned", "auto", "own head on W", "true groups")


def flipped(store: pairmine.Store, share: float, seed: int) -> pairmine.Store:
    """The same rows, with a share of the labels changed to another class."""
    rng, classes = np.random.default_rng(seed), len(store.classes)
    shift = rng.integers(1, classes, len(store)) * (rng.random(len(store)) < share)
    return as_store(store, store.classes[(store.labels + shift) % classes])


def fitted(method: str, train: pairmine.Store, test: pairmine.Store, seed: int, done: dict):
    """`done` holds the models already fitted on these rows."""
    if method in ("plain", "paper", "auto"):
        return pairmine.Debiaser(method.replace("plain", "linear"), random_state=seed).fit(train)
    if method == "paper tuned":  # on the test rows and their groups: a ceiling, not a result
        groups = suite.attributes(test)
        return pairmine.Debiaser("paper", random_state=seed).fit(train, val=test, val_groups=groups)
    X, y = train.to_numpy().astype(np.float32), train.classes[train.labels]
    if method == "own head on W":
        auto = done.get("auto") or fitted("auto", train, test, seed, done)
        head = LogisticRegression(class_weight="balanced").fit(auto.transform(X), y)
        return make_pipeline(auto, head)
    cells = suite.cells(train) * len(train.classes) + train.labels
    weights = 1 / np.bincount(cells)[cells]
    model = make_pipeline(Normalizer(), LogisticRegression())
    return model.fit(X, y, logisticregression__sample_weight=weights / weights.mean())


def measure(train: pairmine.Store, test: pairmine.Store, args: argparse.Namespace) -> list[dict]:
    results = []
    for seed in range(args.seeds):
        rows, done = flipped(train, args.flip, seed), {}
        for method in args.methods:
            if seed and not args.flip and method in ("plain", "true groups"):
                continue  # nothing in them is random
            start = time.perf_counter()
            done[method] = fitted(method, rows, test, seed, done)
            seconds = time.perf_counter() - start
            scores = pairmine.evaluate(done[method], test, groups=suite.attributes(test)).model
            worst, mean = 100 * scores.worst_group.accuracy, 100 * scores.mean_group.accuracy
            results.append(
                {"method": method, "seed": seed, "worst": worst, "mean": mean, "seconds": seconds}
            )
    return results


def table_row(name: str, results: list[dict], methods: list[str]) -> str:
    scores = [[(r["worst"], r["mean"]) for r in results if r["method"] == m] for m in methods]
    cells = ["{:.1f} / {:.1f}".format(*np.mean(pairs, axis=0)) for pairs in scores]
    return f"| {' | '.join([name, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--suite", type=Path, help="the folder that make_data filled")
    parser.add_argument("--held-out", action="store_true", help="the suite's held-out third")
    parser.add_argument("--flip", type=float, default=0.0, help="share of labels to make wrong")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--output", type=Path, help="keep the raw results as JSON Lines")
    args = parser.parse_args()

    stores = {file.stem: pairmine.open(file) for file in args.files}
    tasks = {name: (store.split("train"), store.split("test")) for name, store in stores.items()}
    if args.suite:
        chosen = suite.HELD_OUT if args.held_out else suite.DEVELOPMENT
        tasks |= {name: suite.load(task, args.suite) for name, task in chosen.items()}
    print(f"| Worst / mean group % | {' | '.join(args.methods)} |")
    print("|" + "---|" * (len(args.methods) + 1))
    results = []
    for name, (train, test) in tasks.items():
        new = [{"task": name, "flip": args.flip, **r} for r in measure(train, test, args)]
        print(table_row(name, new, args.methods), flush=True)
        results += new
    print(table_row("mean", results, args.methods))
    if args.output:
        args.output.write_text("".join(json.dumps(result) + "\n" for result in results))


if __name__ == "__main__":
    main()
