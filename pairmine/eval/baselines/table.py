"""A table of results, which prints as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pairmine.errors import printable


@dataclass(frozen=True)
class Spread:
    """The mean and the sample standard deviation of some accuracies, in %."""

    mean: float
    deviation: float | None  # None for a single run

    @staticmethod
    def of(shares: Sequence[float | None]) -> "Spread":
        values = 100 * np.array(shares, float)
        return Spread(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.deviation is None else f" ± {self.deviation:.1f}")


@dataclass(frozen=True, repr=False)
class Table:
    """Each row maps column names to values. A missing value prints as a blank."""

    title: str
    rows: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = [[_text(name) for name in names]]
        cells += [[_text(row.get(name)) for name in names] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        grid = "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
        parts = [self.title, grid if self.rows else "", "\n".join(self.notes)]
        return "\n\n".join(filter(None, parts))


def _text(value: Any) -> str:
    text = "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
    return printable(text).replace("|", "\\|")
