"""Fit the default on planted rows of many classes, and time it.

    python -m benchmarks.accuracy.many_classes --rows 1000000 --classes 1000

Each class has one of two backgrounds in 95% of its training rows.
"""

import argparse
import time

import pyarrow as pa
import pyarrow.compute as pc

import pairmine
from benchmarks.commands.data import GROUP, Shape, Source


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000, help="training rows")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--width", type=int, default=768)
    args = parser.parse_args()
    source = Source(Shape("", (), width=args.width, classes=args.classes))
    table = pa.concat_tables(source.tables(slice(0, args.rows * 5 // 4)))
    store = pairmine.as_store(table)
    start = time.perf_counter()
    model = pairmine.Debiaser().fit(store)
    print(f"Fitted in {time.perf_counter() - start:.1f} s.\n{model.explain()}")
    conflicts = pc.not_equal(
        pc.equal(table[GROUP], "snow").cast("int64"), table["label"].to_numpy() % 2
    )
    test = store.select(conflicts.to_numpy()).split("test").select(slice(20_000))
    report = pairmine.evaluate(model, test)
    ours, plain = report.model.overall.accuracy, report.plain.overall.accuracy
    print(f"Accuracy on conflicting test rows: {ours:.1%}, and {plain:.1%} for the plain head.")


if __name__ == "__main__":
    main()
