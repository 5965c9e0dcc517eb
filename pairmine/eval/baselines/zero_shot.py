"""Zero-shot: the class whose prompt lies closest."""

from pairmine.eval.baselines.base import Fitted, Method, Task


def fit(task: Task) -> Fitted:
    return Fitted(prompts=task.texts.classes)


METHOD = Method("zero-shot", fit, ("cosine",), ("classes",))
