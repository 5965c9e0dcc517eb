"""RoboShot (arXiv 2309.04344): remove the harmful directions, then double the helpful ones."""

from itertools import chain

import torch
from torch.nn.functional import normalize

from pairmine.eval.baselines.base import Fitted, Method, Task, basis


def fit(task: Task, stages: str) -> Fitted:
    texts = task.texts

    def differences(pairs: list[list[str]]) -> torch.Tensor:
        rows = texts.raw(chain(*pairs))
        return basis(rows[::2] - rows[1::2])

    V, U = differences(texts.prompts.harmful), differences(texts.prompts.helpful)

    def features(x: torch.Tensor) -> torch.Tensor:
        if stages != "double":
            x = x - x @ V.T @ V
        if stages != "remove":
            x = x + x @ U.T @ U
        return normalize(x)

    return Fitted(features, texts.classes)


METHOD = Method(
    "roboshot",
    fit,
    ("cosine", "head"),
    ("harmful", "helpful"),
    {"stages": ("both", "remove", "double")},
)
