"""What a method is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import Any

from pairmine.projection.model import Classifier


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
        """The options that say how to mine, but not what."""
        return {name: getattr(self, name) for name in ("engine", "recall", "memory", "seed")}


@dataclass(frozen=True)
class Candidate:
    """A fitted classifier, the values chosen for it, and a few plain lines on why."""

    classifier: Classifier
    chosen: dict[str, Any]
    explanation: list[str]
    notes: list[str] = field(default_factory=list)
