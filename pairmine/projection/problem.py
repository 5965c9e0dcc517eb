"""What a method is given, and what it hands back."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pairmine.mining.edges import Edges
from pairmine.projection.model import Classifier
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
    batch_size: int
    learning_rate: float | None
    C: float | None
    engine: str
    recall: float
    memory: int | str | None
    device: str
    seed: int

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
    plain: Classifier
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
