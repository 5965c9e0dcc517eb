"""The paper's W with each of its choices open, for tuning and for the experiments."""

from dataclasses import dataclass

from pairmine.mining import mine_pairs
from pairmine.mining.edges import Edges
from pairmine.projection import paper
from pairmine.projection.fitted import Projection
from pairmine.projection.trainer import Training, train_map
from pairmine.runtime.machine import resolve_device
from pairmine.store import Store

PUBLISHED = Training(push_to=-1, pull_to=1)


@dataclass(frozen=True)
class Mined:
    store: Store
    push: Edges
    pull: Edges
    push_above: float
    pull_below: float
    seed: int

    @staticmethod
    def of(
        store: Store, seed: int, push_pairs: int | None = None, pull_below: float | None = None
    ) -> "Mined":
        pairs = mine_pairs(store, push_pairs=push_pairs, pull_below=pull_below, seed=seed)
        thresholds = pairs.info["lowest_cosine"], pairs.info["pull_below"]
        return Mined(store, *pairs.edges(store), *thresholds, seed)

    def margins(self, reach: tuple[float, float]) -> tuple[float, float]:
        return paper.margins(self.push_above, self.pull_below, reach)

    def train(self, margins: tuple[float, float], steps: int) -> Projection:
        training = Training(*margins, steps=steps, learning_rate=learning_rate(steps))
        device = resolve_device("auto")
        return train_map(self.store.vectors, self.push, self.pull, training, self.seed, device)


def learning_rate(steps: int) -> float:
    """The published rate, raised for a short run so that W can travel as far."""
    return PUBLISHED.learning_rate * max(1, PUBLISHED.steps / steps)


def schedule_note(steps: int) -> str:
    return f"The paper's W took {steps:,} steps at a learning rate of {learning_rate(steps):.2g}."
