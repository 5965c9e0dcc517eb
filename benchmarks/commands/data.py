"""Seeded embeddings with a planted shortcut, in shapes that each stress one thing."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from pairmine.runtime.machine import spans

GROUP = "background"
CONFLICTING = 0.05
LATENT = 64
CLUSTERS = 200
BLOCK_VALUES = 1 << 23
FEWEST_FILE_ROWS = 2


@dataclass(frozen=True)
class Shape:
    description: str
    bears_on: tuple[str, ...]  # the commands whose cost it changes most
    width: int = 256
    classes: int = 2
    id_length: int = 0  # of text; without one, ids are integers
    files: int = 1
    suffix: str = ".parquet"


SHAPES = {
    "plain": Shape("2 classes, 256 wide, integer ids, one Parquet file", ()),
    "classes": Shape("1,000 classes", ("mine", "fit", "predict", "eval"), classes=1000),
    "ids": Shape("ids of 200 characters", ("import", "mine", "predict", "run"), id_length=200),
    "wide": Shape(
        "2,048 wide, one Arrow file", ("mine", "fit", "transform"), width=2048, suffix=".arrow"
    ),
    "shards": Shape(
        "2,000 Parquet files, which each command reads", ("import", "info", "mine"), files=2000
    ),
}


def write_data(folder: Path, shape: Shape, rows: int) -> None:
    """Float16 rows with the columns embedding, label, id, split and background."""
    folder.mkdir()
    source = Source(shape)
    for number, part in enumerate(spans(rows, max(FEWEST_FILE_ROWS, -(-rows // shape.files)))):
        path, tables = str(folder / f"part-{number:05d}{shape.suffix}"), source.tables(part)
        first = next(tables)
        with (
            pq.ParquetWriter(path, first.schema, use_dictionary=False, write_statistics=False)
            if shape.suffix == ".parquet"
            else pa.ipc.new_file(path, first.schema)
        ) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)


class Source:
    """A row is a shared offset, its class, its background, and clustered noise.

    The noise has a falling spectrum, as real embeddings have. The background is the plainer of the
    two signals, and follows the class in all but a few of the training rows.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape, self.rng = shape, torch.Generator().manual_seed(0)
        self.axes = torch.linalg.qr(self._normal(shape.width, LATENT)).Q.T
        self.spectrum = torch.arange(1, LATENT + 1) ** -0.7
        self.clusters = 0.6 * self._normal(CLUSTERS, LATENT)
        self.classes = 0.4 * self._normal(shape.classes, LATENT)
        self.backgrounds = 2 * self._normal(2, LATENT)
        self.offset = 4 * self._normal(LATENT)

    def tables(self, part: slice) -> Iterator[pa.Table]:
        numbers = np.arange(part.start, part.stop)
        for span in spans(len(numbers), BLOCK_VALUES // self.shape.width):
            yield self._table(numbers[span])

    def _table(self, numbers: np.ndarray) -> pa.Table:
        shape, count = self.shape, len(numbers)
        labels, is_test = numbers % shape.classes, numbers // shape.classes % 5 == 4
        draws = torch.rand(count, generator=self.rng).numpy()
        backgrounds = (labels + (draws < np.where(is_test, 0.5, CONFLICTING))) % 2
        z = self.offset + self.classes[labels] + self.backgrounds[backgrounds]
        z += self.clusters[torch.randint(CLUSTERS, (count,), generator=self.rng)]
        z += 0.8 * self._normal(count, LATENT)
        # Uniform noise is several times quicker to draw, which counts at two billion values.
        X = torch.rand(count, shape.width, generator=self.rng).sub_(0.5)
        X.addmm_(z * self.spectrum, self.axes, beta=1.4 / shape.width**0.5)
        ids = [f"{n:0{shape.id_length}d}" for n in numbers.tolist()] if shape.id_length else numbers
        return pa.table(
            {
                "id": ids,
                "label": labels,
                "split": pa.array(["train", "test"]).take(is_test.astype(int)),
                GROUP: pa.array(["grass", "snow"]).take(backgrounds),
                "embedding": pa.FixedSizeListArray.from_arrays(
                    X.half().numpy().ravel(), shape.width
                ),
            }
        )

    def _normal(self, *size: int) -> torch.Tensor:
        return torch.randn(size, generator=self.rng)
