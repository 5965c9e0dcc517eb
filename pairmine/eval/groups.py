"""Accuracy by group. A group is a class together with a value of each attribute."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from pairmine.mining.sampling import Z_95, wilson
from pairmine.projection.groupby import joint_groups

# Distinct values, and each row's place among them or -1.
Encoded = tuple[np.ndarray, np.ndarray]
MOST_EMPTY_NAMED = 100


@dataclass(frozen=True)
class Score:
    """An accuracy in [0, 1] with its 95% interval. All three are None for a group with no rows."""

    accuracy: float | None
    low: float | None
    high: float | None
    count: int
    group: dict[str, Any] | None = None

    @staticmethod
    def of(correct: float, count: int, group: dict[str, Any] | None = None) -> "Score":
        if not count:
            return Score(None, None, None, 0, group)
        return Score(correct / count, *wilson(correct / count, count), count, group)


@dataclass(frozen=True)
class Scores:
    """One classifier's results. Without attributes, the groups are the classes."""

    overall: Score
    mean_group: Score
    worst_group: Score  # the worst joint cell
    worst_by_attribute: dict[str, Score]  # pooling over the other attributes
    groups: list[Score]
    empty_groups: int  # only the first few are listed in `groups`
    ungrouped_rows: int  # rows that lack an attribute; they count in `overall`


def score_groups(correct: np.ndarray, labels: Encoded, attributes: Mapping[str, Encoded]) -> Scores:
    columns = {"label": labels, **attributes}
    cells = _cells(correct, columns)
    worst = {
        name: _worst(_cells(correct, {"label": labels, name: columns[name]})) for name in attributes
    }
    seen = {tuple((cell.group or {}).values()) for cell in cells}
    possible = product(*(values.tolist() for values, _ in columns.values()))
    empty = islice((key for key in possible if key not in seen), MOST_EMPTY_NAMED)
    return Scores(
        overall=Score.of(int(correct.sum()), len(correct)),
        mean_group=_mean(cells),
        worst_group=_worst(cells),
        worst_by_attribute=worst,
        groups=cells + [Score.of(0, 0, dict(zip(columns, key, strict=True))) for key in empty],
        empty_groups=math.prod(len(values) for values, _ in columns.values()) - len(cells),
        ungrouped_rows=len(correct) - sum(cell.count for cell in cells),
    )


def _cells(correct: np.ndarray, columns: Mapping[str, Encoded]) -> list[Score]:
    """The groups that have rows."""
    rows = np.flatnonzero(np.all([codes >= 0 for _, codes in columns.values()], axis=0))
    cells = joint_groups(codes[rows] for _, codes in columns.values())
    members = np.zeros(cells.max(initial=-1) + 1, int)
    members[cells] = rows  # any one row of a cell gives its name
    names = zip(
        *(values[codes[members]].tolist() for values, codes in columns.values()), strict=True
    )
    hits, counts = np.bincount(cells, correct[rows]).tolist(), np.bincount(cells).tolist()
    return [
        Score.of(hit, count, dict(zip(columns, name, strict=True)))
        for hit, count, name in zip(hits, counts, names, strict=True)
    ]


def _worst(cells: list[Score]) -> Score:
    return min(cells, key=lambda cell: cell.accuracy or 0.0, default=Score.of(0, 0))


def _mean(cells: list[Score]) -> Score:
    if not cells:
        return Score.of(0, 0)
    shares, counts = np.array([(cell.accuracy, cell.count) for cell in cells]).T
    # Two added hits and misses (Agresti-Coull) keep a perfect small group from claiming no error.
    padded = (shares * counts + 2) / (counts + 4)
    half = Z_95 * math.sqrt((padded * (1 - padded) / (counts + 4)).sum()) / len(cells)
    mean = float(shares.mean())
    return Score(mean, max(0.0, mean - half), min(1.0, mean + half), int(counts.sum()))
