"""Time `import` against reading and writing the same bytes with the plain library.

    python -m benchmarks.import_speed FOLDER --rows 10000000

FOLDER needs room for two copies of the rows. Each timing runs in a fresh process, starts after
Python's imports, and ends when the output is on the disk.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy

BLOCK_ROWS = 8192
ROW_GROUP_ROWS = 100_000


def blocks(rows: int, width: int) -> Iterator[tuple[int, np.ndarray]]:
    rng = np.random.default_rng(0)
    for start in range(0, rows, ROW_GROUP_ROWS):
        yield start, rng.random((min(ROW_GROUP_ROWS, rows - start), width), np.float32) - 0.5


def write_npy(path: Path, rows: int, width: int) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        npy.write_array_header_1_0(file, header)
        for _, block in blocks(rows, width):
            block.tofile(file)


def write_parquet(path: Path, rows: int, width: int) -> None:
    """With a column of plain lists, as pandas and Spark write."""
    schema = pa.schema({"id": pa.int64(), "label": pa.int64(), "embedding": pa.list_(pa.float32())})
    with pq.ParquetWriter(path, schema, use_dictionary=["label"]) as writer:
        for start, block in blocks(rows, width):
            ids = np.arange(start, start + len(block))
            lists = pa.FixedSizeListArray.from_arrays(block.ravel(), width)
            writer.write_table(pa.table([ids, ids % 10, lists], schema.names).cast(schema))


def copy_npy(source: Path, output: Path) -> None:
    with source.open("rb") as file, output.open("wb") as out:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        while len(block := np.fromfile(file, dtype, BLOCK_ROWS * shape[1])):
            block.tofile(out)


def copy_parquet(source: Path, output: Path) -> None:
    file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
    with pa.ipc.new_file(str(output), file.schema_arrow) as writer:
        for batch in file.iter_batches(BLOCK_ROWS):
            writer.write_batch(batch)


FORMATS = {"npy": (write_npy, copy_npy), "parquet": (write_parquet, copy_parquet)}


def measure(source: Path, copy: Callable[[Path, Path], Any] | None) -> dict[str, float]:
    """Of `copy`, or else of pairmine."""
    if copy is None:
        from pairmine import import_data

        copy = import_data
    pa.array([0])  # pyarrow imports pandas, if it is installed, on first use
    os.sync()  # so that no run pays for the writes of the one before
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        start = time.perf_counter()
        copy(source, Path(folder) / "output")
        os.sync()
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak_gb": peak * (1 if sys.platform == "darwin" else 1024) / 1e9}


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def compare(folder: Path, name: str, rows: int, width: int, repeats: int) -> dict[str, Any]:
    write, copy = FORMATS[name]
    with tempfile.TemporaryDirectory(dir=folder) as work:
        source = Path(work) / f"rows.{name}"
        in_fresh_process(write, source, rows, width)  # a child's peak starts from its parent's
        runs = [
            [in_fresh_process(measure, source, way) for way in (copy, None)] for _ in range(repeats)
        ]
    result: dict[str, Any] = {"format": name, "rows": rows, "width": width}
    for key, results in zip(("plain", "pairmine"), zip(*runs, strict=True), strict=True):
        result[f"{key}_seconds"] = [round(each["seconds"], 3) for each in results]
        result[f"{key}_peak_gb"] = round(max(each["peak_gb"] for each in results), 2)
    ratio = np.median(result["pairmine_seconds"]) / np.median(result["plain_seconds"])
    return result | {"time_ratio": round(float(ratio), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for scratch files, which are removed")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.formats:
        print(
            json.dumps(compare(args.folder, name, args.rows, args.width, args.repeats)), flush=True
        )


if __name__ == "__main__":
    main()
