"""What a user asked to have mined, checked, in a form that can be sent to a cluster."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from pairmine.errors import PairmineError, require_choice, require_options
from pairmine.mining.budget import Budget
from pairmine.mining.selection import Selection, checked_cosine
from pairmine.runtime.files.paths import is_paths, locate, locate_all
from pairmine.runtime.machine import DEVICES
from pairmine.store import Store, as_store

ENGINES = ("auto", "exact", "faiss")


@dataclass
class Request:
    """The fields are `mine_pairs`'s arguments."""

    X: Any
    y: Any
    reading: dict[str, Any]
    split: str | None = None
    selection: Selection = field(default_factory=Selection)
    pull_below: float | None = None
    engine: str = "auto"
    recall: float = 0.99
    memory: int | str | None = None
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        self.pull_below = checked_cosine("pull_below", self.pull_below)
        require_choice("engine", self.engine, ENGINES)
        require_choice("device", self.device, DEVICES)
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise PairmineError(f"seed must be a whole number of at least 0, not {self.seed!r}.")
        if not isinstance(self.recall, Real) or not 0 < self.recall <= 1:
            raise PairmineError(f"recall must be above 0 and at most 1, not {self.recall!r}.")
        Budget.of(self.memory, 0)
        require_options(self.reading, as_store)
        # An s3:// address gets its server from the user's environment, not from a cluster's.
        if is_paths(self.X):
            self.X = locate_all(self.X)
        if self.reading.get("labels") is not None:
            self.reading["labels"] = locate(self.reading["labels"])

    def rows(self) -> Store:
        return training_rows(as_store(self.X, self.y, **self.reading), self.split)


def check_options(
    push_pairs: int | None, push_above: float | None, neighbors: int | None, **options: Any
) -> None:
    """For a job that mines later on, and should refuse now what would be refused then."""
    Request(
        None, None, {}, selection=Selection.checked(push_pairs, push_above, neighbors), **options
    )


def training_rows(store: Store, split: str | None) -> Store:
    """The labelled rows of the training split, which must hold two classes or more."""
    store = store.split(split, default="train").labelled()
    if len(store.classes) < 2:
        raise PairmineError(
            f"Every row has the label {store.classes.tolist()[0]!r}, and with one class there are "
            "no cross-class pairs. Check --label-column and --split."
        )
    return store
