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
    worst_group: Score  # by all the attributes together
    worst_by_attribute: dict[str, Score]  # pooling over the other attributes
    groups: list[Score]
    empty_groups: int  # only the first few are listed in `groups`
    ungrouped_rows: int  # rows that lack an attribute; they count in `overall`


def score_groups(correct: np.ndarray, labels: Encoded, attributes: Mapping[str, Encoded]) -> Scores:
    columns = {"label": labels, **attributes}
    groups = _scored(correct, columns)
    worst = {
        name: _worst(_scored(correct, {"label": labels, name: columns[name]}))
        for name in attributes
    }
    seen = {tuple((each.group or {}).values()) for each in groups}
    possible = product(*(values.tolist() for values, _ in columns.values()))
    empty = islice((key for key in possible if key not in seen), MOST_EMPTY_NAMED)
    return Scores(
        overall=Score.of(int(correct.sum()), len(correct)),
        mean_group=_mean(groups),
        worst_group=_worst(groups),
        worst_by_attribute=worst,
        groups=groups + [Score.of(0, 0, dict(zip(columns, key, strict=True))) for key in empty],
        empty_groups=math.prod(len(values) for values, _ in columns.values()) - len(groups),
        ungrouped_rows=len(correct) - sum(each.count for each in groups),
    )


def _scored(correct: np.ndarray, columns: Mapping[str, Encoded]) -> list[Score]:
    """The groups that have rows."""
    rows = np.flatnonzero(np.all([codes >= 0 for _, codes in columns.values()], axis=0))
    numbers = joint_groups(codes[rows] for _, codes in columns.values())
    members = np.zeros(numbers.max(initial=-1) + 1, int)
    members[numbers] = rows  # any one row of a group gives its name
    names = zip(
        *(values[codes[members]].tolist() for values, codes in columns.values()), strict=True
    )
    hits, counts = np.bincount(numbers, correct[rows]).tolist(), np.bincount(numbers).tolist()
    return [
        Score.of(hit, count, dict(zip(columns, name, strict=True)))
        for hit, count, name in zip(hits, counts, names, strict=True)
    ]


def _worst(groups: list[Score]) -> Score:
    return min(groups, key=lambda each: each.accuracy or 0.0, default=Score.of(0, 0))


def _mean(groups: list[Score]) -> Score:
    if not groups:
        return Score.of(0, 0)
    shares, counts = np.array([(each.accuracy, each.count) for each in groups]).T
    # Two added hits and misses (Agresti-Coull) keep a perfect small group from claiming no error.
    padded = (shares * counts + 2) / (counts + 4)
    half = Z_95 * math.sqrt((padded * (1 - padded) / (counts + 4)).sum()) / len(groups)
    mean = float(shares.mean())
    return Score(mean, max(0.0, mean - half), min(1.0, mean + half), int(counts.sum()))
