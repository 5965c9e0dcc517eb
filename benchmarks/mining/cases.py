"""The matrix of cases, in groups that can be run apart."""

from dataclasses import dataclass

import numpy as np

from benchmarks.mining import data
from benchmarks.mining.work import Work

PAPER_SHARE = 6e-5
OURS = ("faiss", "exact", "auto")
SMALL_PEERS = ("flat", "ivf", "hnsw", "usearch", "margin_miner", "paraphrase_mining")


@dataclass(frozen=True)
class Case:
    """`select` is "threshold", "count" or "neighbors". `share` is of the cross-class pairs."""

    data: str
    rows: int
    classes: str = "2"
    select: str = "threshold"
    share: float = PAPER_SHARE
    per_row: float | None = None  # a budget of pairs, in place of `share`
    width: int | None = None
    contenders: tuple[str, ...] = (*OURS, "tiled", "ivf")

    def __str__(self) -> str:
        amount = f"{self.per_row:g} per row" if self.per_row else f"{100 * self.share:g}%"
        amount = "k=10" if self.select == "neighbors" else amount
        width = f" x {self.width}" if self.width else ""
        return f"{self.data} {self.rows:,}{width}, {self.classes} classes, {self.select} {amount}"

    def work(self, X: np.ndarray, y: np.ndarray) -> Work:
        y = data.relabel(X, y, self.classes)
        if self.data == "duplicates":
            X = data.with_duplicates(X)
        elif self.data in ("by class", "by time"):
            order = np.argsort(y, kind="stable") if self.data == "by class" else data.drifting(X)
            X, y = X[order], y[order]
        if self.select == "neighbors":
            return Work(X, y, k=10)
        work = Work(X, y, self.share)
        work.share = self.per_row * len(y) / work.cross_pairs if self.per_row else self.share
        return work

    def rows_from(self, source: data.Source) -> tuple[np.ndarray, np.ndarray]:
        if self.data == "synthetic":
            return source.synthetic(self.rows, self.width)
        if self.data == "isotropic":
            return data.isotropic(self.rows, self.width)
        return source.real(self.rows)


def _large(rows: int = 1_000_000, width: int = 768, **changes) -> Case:
    return Case("synthetic", rows, width=width, **{"contenders": ("faiss", "tiled")} | changes)


_ALONE = (*OURS, "tiled")
GROUPS = {
    "quick": [
        Case("synthetic", 30_000, width=512, contenders=(*_ALONE, "flat", "ivf")),
    ],
    "small": [
        Case("real", 5_000, share=1e-3, contenders=(*_ALONE, *SMALL_PEERS)),
        Case("real", 20_000, contenders=(*_ALONE, "flat", "ivf", "hnsw", "usearch")),
    ],
    "real": [
        Case("real", 70_000, contenders=(*_ALONE, "flat", "ivf", "hnsw")),
        Case("real", 70_000, share=1e-3),
        Case("real", 70_000, "10"),
        Case("real", 70_000, "10", "count"),
        Case("real", 70_000, "1000"),
        Case("real", 70_000, "99:1", share=1e-3),
        Case("real", 70_000, select="neighbors"),
        Case("synthetic", 70_000, width=512),
    ],
    "hard": [
        Case("by class", 70_000, contenders=OURS),
        Case("by time", 70_000, contenders=OURS),
        Case("duplicates", 70_000, share=2e-3, contenders=_ALONE),
        Case("isotropic", 40_000, width=512, contenders=_ALONE),
    ],
    "million": [
        _large(contenders=("faiss", "auto", "tiled", "ivf", "hnsw")),
        _large(select="count", per_row=1),
        _large(classes="10", select="count", per_row=1),
        _large(classes="1000", select="count", per_row=1),
        _large(classes="99:1", contenders=_ALONE),
        _large(100_000, select="count", per_row=1),
        _large(300_000, 384, select="count", per_row=1),
        _large(300_000, 1152, select="count", per_row=1),
    ],
}
