"""Rows ordered by cell and class and cut into blocks, so that same-class work can be skipped."""

from dataclasses import dataclass

import numpy as np

from pairmine.store.sorting import run_starts, stable_order

MIXED = -1


@dataclass(frozen=True)
class Blocks:
    order: np.ndarray  # row numbers, block after block
    starts: np.ndarray  # where each block starts in `order`, and the end
    labels: np.ndarray  # each block's one class, or MIXED
    cells: np.ndarray

    @staticmethod
    def build(
        rows: np.ndarray, labels: np.ndarray, cells: np.ndarray, *, fewest: int, most: int
    ) -> "Blocks":
        """Give a class its own blocks in a cell where it has `fewest` rows; pool the others.

        `labels` and `cells` hold one value for each of `rows`. No block exceeds `most` rows.
        """
        classes = np.int64(labels.max()) + 1
        keys = cells * classes + labels
        order = stable_order(keys)
        keys = keys[order]
        sizes = np.diff(run_starts(keys))
        pooled = np.repeat(sizes < fewest, sizes)
        keys = cells[order] * (classes + 1) + np.where(pooled, classes, labels[order])
        regrouped = stable_order(keys)
        order, runs = order[regrouped], run_starts(keys[regrouped])
        cuts = [
            np.linspace(start, stop, -((start - stop) // most), endpoint=False).astype(np.int64)
            if stop - start > most
            else [start]
            for start, stop in zip(runs[:-1].tolist(), runs[1:].tolist(), strict=True)
        ]
        starts = np.concatenate([*cuts, [len(rows)]])
        # Pooled rows are still sorted by class, so a block's two ends tell whether it is pure.
        first, last = order[starts[:-1]], order[starts[1:] - 1]
        pure = np.where(labels[first] == labels[last], labels[first], MIXED)
        return Blocks(rows[order].astype(np.int32), starts, pure, cells[first])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, block: int) -> np.ndarray:
        return self.order[self.starts[block] : self.starts[block + 1]]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)
