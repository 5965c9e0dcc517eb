"""How often the faiss engine's true recall meets the request, and its interval holds the truth.

python -m benchmarks.mining.recall FOLDER/fashion.parquet [--seeds 10]
"""

import argparse
from pathlib import Path

import numpy as np

import pairmine
from benchmarks.mining.data import relabel

CASES = [
    (70_000, "2", {"push_pairs": 70_000}, 0.99),
    (70_000, "10", {"push_pairs": 130_000}, 0.99),
    (70_000, "10", {"push_pairs": 2_000}, 0.99),
    (70_000, "1000", {"push_pairs": 150_000}, 0.99),
    (70_000, "99:1", {"push_pairs": 50_000}, 0.99),
    (70_000, "2", {"push_pairs": 70_000}, 0.9),
    (70_000, "2", {"push_pairs": 500_000}, 0.999),
    (10_000, "2", {"push_pairs": 10_000}, 0.99),
    (10_000, "10", {"neighbors": 3}, 0.99),
]


def keys(pairs: pairmine.Pairs) -> np.ndarray:
    return pairs.push["i"].to_numpy() << 32 | pairs.push["j"].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    store = pairmine.open(args.data)
    print("| Rows | Classes | Selection | Request | Lowest true recall | Met | In interval |")
    print("|---" * 7 + "|")
    for rows, classes, selection, request in CASES:
        X = store.select(slice(rows)).to_numpy()
        y = relabel(X, store.labels[:rows], classes)
        truth, recalls, covered = (
            keys(pairmine.mine_pairs(X, y, engine="exact", **selection)),
            [],
            0,
        )
        for seed in range(args.seeds):
            pairs = pairmine.mine_pairs(
                X, y, engine="faiss", recall=request, seed=seed, **selection
            )
            recalls.append(np.isin(truth, keys(pairs), assume_unique=True).mean())
            covered += pairs.recall.low <= recalls[-1] <= pairs.recall.high
        met, (name, amount) = sum(recall >= request for recall in recalls), *selection.items()
        print(
            f"| {len(X):,} | {classes} | {name} {amount:,} | {request} | {min(recalls):.4f} "
            f"| {met}/{args.seeds} | {covered}/{args.seeds} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
