"""What a method is given, and what it hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from pairmine.errors import PairmineError
from pairmine.mining.edges import Edges
from pairmine.mining.selection import Selection, checked_cosine, checked_count
from pairmine.projection.fitted import Classifier
from pairmine.projection.plain import Plain
from pairmine.projection.trainer import Training
from pairmine.store import Store

MINING_OPTIONS = (
    "push_pairs",
    "push_above",
    "neighbors",
    "pull_below",
    "engine",
    "recall",
    "memory",
    "device",
)


@dataclass(frozen=True)
class Settings:
    """`Debiaser`'s parameters, checked. None means that the method derives the value."""

    push_pairs: int | None
    push_above: float | None
    neighbors: int | None
    pull_below: float | None
    push_to: float | None
    pull_to: float | None
    steps: int | None
    batch_size: int | None
    learning_rate: float | None
    C: float | None
    engine: str
    recall: float
    memory: int | str | None
    device: str
    seed: int

    @staticmethod
    def checked(values: Mapping[str, Any]) -> "Settings":
        """From a value for every field. Mining checks the options that are not checked here."""
        given = {each.name: values[each.name] for each in fields(Settings)}
        selection = Selection.checked(given["push_pairs"], given["push_above"], given["neighbors"])
        given |= vars(selection)
        for name in ("pull_below", "push_to", "pull_to"):
            given[name] = checked_cosine(name, given[name])
        for name in ("steps", "batch_size"):
            given[name] = checked_count(name, given[name])
        for name in ("C", "learning_rate"):
            given[name] = _checked_positive(name, given[name])
        return Settings(**given)

    @property
    def mining(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*MINING_OPTIONS, "seed")}

    def override(self, training: Training) -> Training:
        """A method's own values, except where the user has set theirs."""
        given = {name: getattr(self, name, None) for name in vars(training)}
        return replace(training, **{k: v for k, v in given.items() if v is not None})


@dataclass(frozen=True)
class Problem:
    """What every method starts from. Pairs are places in `store`."""

    store: Store
    settings: Settings
    plain: Plain
    push: Edges
    pull: Edges
    pull_below: float
    suspects: np.ndarray  # rows that have a near-identical row with another label


@dataclass(frozen=True)
class Candidate:
    """A fitted classifier, the values chosen for it, and a few plain lines on why."""

    classifier: Classifier
    chosen: dict[str, Any]
    explanation: list[str]
    notes: list[str] = field(default_factory=list)
    # For each row, the chance that it conflicts with a shortcut and that it is mislabelled.
    chances: np.ndarray | None = None


def _checked_positive(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise PairmineError(f"{name} must be a number above 0, not {value!r}.")
    return None if value is None else float(value)
