"""pairmine's own methods. Under the cosine rule the prompts are not projected."""

from dataclasses import dataclass
from typing import Any

from pairmine.eval.baselines.base import Fitted, Method, Task
from pairmine.mining import mine_pairs
from pairmine.mining.edges import Edges
from pairmine.mining.sampling import default_push_pairs
from pairmine.projection import paper
from pairmine.projection.debiaser import Debiaser
from pairmine.projection.fitted import Projection
from pairmine.projection.paper import DEFAULT_REACH, OTHER_REACHES
from pairmine.projection.trainer import Training, train_map
from pairmine.runtime.machine import resolve_device
from pairmine.store import Store

PUBLISHED = Training(push_to=-1, pull_to=1)


@dataclass(frozen=True)
class Mined:
    """The paper's W with each of its choices open, for tuning and for the experiments."""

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


def fit_auto(task: Task) -> Fitted:
    model = Debiaser("auto", random_state=task.seed).fit(task.train.store)
    classifier = model.model_.classifier
    # Methods are compared on unit rows, so a head that reads lengths gives way to the plain one.
    head = None if classifier.reads_lengths(task.train.store.width) else classifier.head
    return _fitted(task, classifier.projection, head=head, notes=model.info_["notes"])


def fit_paper(task: Task) -> Fitted:
    model = Debiaser(
        "paper", steps=task.steps, learning_rate=learning_rate(task.steps), random_state=task.seed
    )
    classifier = model.fit(task.train.store).model_.classifier
    notes = [schedule_note(task.steps), *model.info_["notes"]]
    return _fitted(task, classifier.projection, head=classifier.head, notes=notes)


def fit_paper_tuned(task: Task, push_share: float, reach: tuple[float, float]) -> Fitted:
    """`push_share` is a share of the default number of push pairs."""
    count = push_share * default_push_pairs(task.train.y)
    mined = Mined.of(task.train.store, task.seed, push_pairs=max(1, round(count)))
    projection = mined.train(mined.margins(reach), task.steps)
    return _fitted(task, projection, notes=[schedule_note(task.steps)])


def _fitted(task: Task, projection: Projection, **rest: Any) -> Fitted:
    return Fitted(projection, task.embedded.classes if task.embedded else None, **rest)


RULES = ("cosine", "head")
AUTO = Method("auto", fit_auto, RULES, ("labels",))
PAPER = Method("paper", fit_paper, RULES, ("labels",))
PAPER_TUNED = Method(
    "paper-tuned",
    fit_paper_tuned,
    RULES,
    ("labels",),
    {"push_share": (1, 0.125), "reach": (DEFAULT_REACH, *OTHER_REACHES)},
)
