"""Choosing a method's settings on rows that it did not learn from. No test row comes here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pairmine.eval.baselines.base import HEAD_CS, Fitted, Method, Task, balanced_head
from pairmine.eval.baselines.rows import Rows
from pairmine.projection.fitted import Head

HELD_OUT = 0.2
FEWEST_GROUP_ROWS = 5


@dataclass(frozen=True)
class Choice:
    """One way to classify, with the settings behind it."""

    rule: str
    fitted: Fitted
    head: Head  # for the cosine rule, the prompts
    settings: dict[str, Any]
    C: float | None = None  # of the plain head, where the method has none of its own
    saw: str = "nothing"

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        return self.head.logits(self.fitted.features(x))


def tuned(method: Method, task: Task, rules: list[str], by_groups: bool) -> Iterator[Choice]:
    """The best choice under each rule, fitted on all the rows that the method may learn from."""
    grid, fits = method.settings(), dict[str, Fitted]()

    def final(settings: dict[str, Any]) -> Fitted:
        if str(settings) not in fits:
            fits[str(settings)] = method.fit(task, **settings)
        return fits[str(settings)]

    if len(grid) == 1:
        for rule in list(rules):
            if rule == "cosine" or final(grid[0]).head:
                rules = [other for other in rules if other != rule]
                yield _choice(rule, final(grid[0]), task.train, grid[0], None)
    if not rules:
        return
    trial, judge, saw = _trial(method, task, by_groups)
    best: dict[str, tuple[tuple[float, float], Choice]] = {}
    for settings in grid:
        fitted = method.fit(trial, **settings)
        for rule in rules:
            for C in HEAD_CS if rule == "head" and not fitted.head else (None,):
                choice = _choice(rule, fitted, trial.train, settings, C)
                merit = _merit(judge, choice)
                if rule not in best or merit > best[rule][0]:
                    best[rule] = merit, choice
    for rule, (_, choice) in best.items():
        if trial is not task:
            choice = _choice(rule, final(choice.settings), task.train, choice.settings, choice.C)
        yield replace(choice, saw=saw)


def _choice(
    rule: str, fitted: Fitted, train: Rows, settings: dict[str, Any], C: float | None
) -> Choice:
    head = balanced_head(train, fitted.features(train.x), C) if C else fitted.head
    if rule == "cosine" and fitted.prompts is not None:
        head = Head(fitted.prompts, torch.zeros(len(fitted.prompts)))
    assert head is not None
    return Choice(rule, fitted, head, settings, C)


def _trial(method: Method, task: Task, by_groups: bool) -> tuple[Task, Rows, str]:
    """The task for trial fits, the rows that judge them, and those rows in words."""
    if task.val is None:
        strata = task.train.groups if by_groups else task.train.y
        train, judge = task.train.hold_out(HELD_OUT, task.seed, strata)
        trial, source = replace(task, train=train), "held-out training"
    elif method.learns_from_val:
        val, judge = task.val.hold_out(0.5, task.seed, task.val.groups)
        trial, source = replace(task, val=val), "val"
    else:
        trial, judge, source = task, task.val, "val"
    judge = judge if by_groups else replace(judge, attributes={})
    known = "groups" if judge.attributes else "labels"
    return trial, judge, f"{known} of {len(judge):,} {source} rows"


def _merit(judge: Rows, choice: Choice) -> tuple[float, float]:
    """Worst-group accuracy, then the mean. Tiny groups are pooled, or one miss would decide."""
    correct = choice.logits(judge.x).argmax(dim=1).numpy() == judge.y
    is_tiny = np.bincount(judge.groups)[judge.groups] < FEWEST_GROUP_ROWS
    groups = np.unique(np.where(is_tiny, -1, judge.groups), return_inverse=True)[1]
    sizes = np.bincount(groups)
    shares = np.bincount(groups, correct) / sizes
    return float(shares[sizes >= min(FEWEST_GROUP_ROWS, sizes.max())].min()), float(shares.mean())
