"""What the experiments share: the rows, and the paper's maps, each fitted once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pairmine.errors import PairmineError
from pairmine.eval.baselines.base import balanced_head
from pairmine.eval.baselines.ours import Mined, schedule_note
from pairmine.eval.baselines.rows import Rows, split_rows
from pairmine.eval.baselines.table import Spread
from pairmine.mining.options import checked_count
from pairmine.projection.fitted import Projection
from pairmine.projection.paper import DEFAULT_REACH
from pairmine.projection.plain import PLAIN_C
from pairmine.store import as_store

# Part of what W gains is a change of regularisation, so every accuracy is shown at two strengths.
CS = (1.0, PLAIN_C)


@dataclass(frozen=True)
class Study:
    train: Rows
    test: Rows
    steps: int
    seeds: int

    @staticmethod
    def of(X: Any, y: Any = None, *, groups: Any, steps: int = 1000, seeds: int = 3) -> "Study":
        """`X` is a store or a path with `train` and `test` splits; `groups` is as in `evaluate`.

        Below 1,000 `steps`, the learning rate rises in proportion.
        """
        checked_count("steps", steps)
        checked_count("seeds", seeds)
        train, _, test = split_rows(as_store(X, y), groups)
        if not train.attributes:
            raise PairmineError(
                "The experiments need attributes of the training and test rows. Name their "
                "columns with --groups."
            )
        return Study(train, test, steps, seeds)

    def with_training(self, places: np.ndarray) -> "Study":
        return replace(self, train=self.train.select(places))

    @cached_property
    def mined(self) -> list[Mined]:
        """The default pairs, for each seed."""
        return [Mined.of(self.train.store, seed) for seed in range(self.seeds)]

    @cached_property
    def maps(self) -> list[Projection]:
        """The paper's W at pairmine's default settings, for each seed."""
        return [each.train(each.margins(DEFAULT_REACH), self.steps) for each in self.mined]

    def worst(self, maps: Iterable[Projection], name: str = "") -> dict[str, Spread]:
        """Worst-group test accuracy over `maps`, for each C."""
        shares: dict[float, list[float | None]] = {C: [] for C in CS}
        for project in maps:
            z, z_test = project(self.train.x), project(self.test.x)
            for C in CS:
                logits = balanced_head(self.train, z, C).logits(z_test)
                shares[C].append(self.test.score(logits).worst_group.accuracy)
        return {f"{name} C={C:g}".strip(): Spread.of(shares[C]) for C in CS}

    def before_and_after(self) -> dict[str, Spread]:
        return self.worst([Projection()], "plain") | self.worst(self.maps, "paper")

    @property
    def notes(self) -> list[str]:
        return [schedule_note(self.steps)]
