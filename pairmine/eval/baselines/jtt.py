"""JTT (arXiv 2107.09044): train twice, with more weight on the first head's mistakes.

A converged linear head may make no mistakes, so a strong penalty stands in for early stopping.
"""

from pairmine.eval.baselines.base import Fitted, Method, Task, balanced_head


def fit(task: Task, first_C: float, extra_weight: float, C: float) -> Fitted:
    train = task.train
    first = balanced_head(train, train.x, first_C)
    wrong = first.logits(train.x).argmax(dim=1).numpy() != train.y
    notes = [] if wrong.any() else ["Found no training mistakes, so it is the plain head."]
    return Fitted(head=balanced_head(train, train.x, C, 1 + extra_weight * wrong), notes=notes)


METHOD = Method(
    "jtt",
    fit,
    ("head",),
    ("labels",),
    {"first_C": (0.1, 1.0), "extra_weight": (5, 20, 50, 100), "C": (1.0, 30.0)},
)
