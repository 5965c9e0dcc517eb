"""pairmine's own methods. Under the cosine rule the prompts are not projected."""

from typing import Any

from pairmine.eval.baselines.base import Fitted, Method, Task
from pairmine.eval.baselines.paper_map import Mined, learning_rate, schedule_note
from pairmine.mining.selection import Selection
from pairmine.projection.debiaser import Debiaser
from pairmine.projection.fitted import Projection
from pairmine.projection.paper import DEFAULT_REACH, OTHER_REACHES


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
    count = push_share * (Selection().or_default(task.train.y).push_pairs or 1)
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
