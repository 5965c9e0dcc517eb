"""No debiasing: zero-shot, and the plain head with every class or true group weighing the same."""

import numpy as np

from pairmine.eval.baselines.base import HEAD_CS, Fitted, Method, Task, balanced_head


def fit_group_balanced(task: Task, C: float) -> Fitted:
    train = task.train
    weights = 1 / np.bincount(train.groups)[train.groups]
    return Fitted(head=balanced_head(train, train.x, C, weights))


ZERO_SHOT = Method(
    "zero-shot", lambda task: Fitted(prompts=task.texts.classes), ("cosine",), ("classes",)
)
LINEAR = Method("linear", lambda task: Fitted(), ("head",), ("labels",))
GROUP_BALANCED = Method(
    "group-balanced", fit_group_balanced, ("head",), ("labels", "groups"), {"C": HEAD_CS}
)
