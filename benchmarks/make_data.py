"""Encode the data that the benchmarks and the demo use.

    python -m benchmarks.make_data fashion FOLDER   # Fashion-MNIST's 70,000 images through CLIP
    python -m benchmarks.make_data pools FOLDER     # the accuracy suite's pools
    python -m benchmarks.make_data demo pairmine/sample

Needs Debian's `dataset-fashion-mnist` and, for the text pool, `wordnet-base`. Files that exist
are left alone, except the demo's.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks import composites, glosses
from benchmarks.encoders import encode
from benchmarks.suite import POOLS


def make_pool(name: str, file: Path) -> None:
    encoder, recipe = POOLS[name]
    if encoder == "minilm":
        texts, topics = glosses.load_glosses()
        rows = composites.plan(recipe, topics)
        vectors = encode(glosses.sentences(rows, texts), encoder)
    else:
        images, names = composites.load_fashion()
        rows = composites.plan(recipe, names)
        vectors = encode(composites.render(rows, images, names), encoder)
    save(rows.drop_columns("item"), vectors, file)


def save(rows: pa.Table, vectors: np.ndarray, file: Path) -> None:
    lists = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float16).ravel(), vectors.shape[1])
    pq.write_table(rows.append_column("embedding", lists), file, compression="zstd")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("fashion", "pools", "demo"))
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.what == "demo":
        make_pool("demo", args.folder / "shoes.parquet")
    elif args.what == "pools":
        for name in POOLS:
            if not (file := args.folder / f"{name}.parquet").exists():
                make_pool(name, file)
    elif not (file := args.folder / "fashion.parquet").exists():
        images, names = composites.load_fashion()
        save(pa.table({"label": names}), encode(map(Image.fromarray, images), "clip"), file)


if __name__ == "__main__":
    main()
