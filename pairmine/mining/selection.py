"""Which cross-class pairs are wanted."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from pairmine.errors import PairmineError


@dataclass(frozen=True)
class Selection:
    """The closest `push_pairs`, all above `push_above`, or each row's nearest `neighbors`."""

    push_pairs: int | None = None
    push_above: float | None = None
    neighbors: int | None = None

    @staticmethod
    def checked(
        push_pairs: int | None, push_above: float | None, neighbors: int | None
    ) -> "Selection":
        if [push_pairs, push_above, neighbors].count(None) < 2:
            raise PairmineError("Give only one of push_pairs, push_above and neighbors.")
        return Selection(
            checked_count("push_pairs", push_pairs),
            checked_cosine("push_above", push_above),
            checked_count("neighbors", neighbors),
        )

    def or_default(self, labels: np.ndarray) -> "Selection":
        """With nothing chosen: as many pairs as rows, but at most a tenth of all there are."""
        if self != Selection():
            return self
        return Selection(push_pairs=max(1, min(len(labels), cross_pairs(labels) // 10)))


def checked_count(name: str, value: int | None) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise PairmineError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def checked_cosine(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not -1 <= float(value) <= 1:
        raise PairmineError(f"{name} is a cosine, so it must lie in [-1, 1], not {value!r}.")
    return float(value)


def cross_pairs(labels: np.ndarray) -> int:
    """How many unordered pairs of rows differ in class."""
    sizes = np.bincount(labels)
    return (len(labels) ** 2 - int(sizes @ sizes)) // 2


def nothing_selected(threshold: float | None, highest: float) -> str:
    return (
        f"No cross-class pair is above {threshold}; the highest cosine seen is {highest:.4f}. "
        "Lower --push-above, or select by count with --push-pairs."
    )
