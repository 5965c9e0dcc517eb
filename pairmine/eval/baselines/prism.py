"""PRISM (arXiv 2507.08979): a map learned from sentences that vary the class and the context."""

import numpy as np
import torch
from torch.nn.functional import cosine_similarity, normalize

from pairmine.eval.baselines.base import Fitted, Method, Task, basis
from pairmine.eval.prompt_set import PromptSet
from pairmine.projection.adam import Adam

ITEMS = 500
BATCH = 3


def fit(task: Task, rate: float, margin: float, unit_prompts: bool) -> Fitted:
    texts, width = task.texts, task.train.store.width
    items = normalize(texts.raw(sentences(texts.prompts, task.seed))).view(ITEMS, 4, width)
    A = torch.empty(width, width).uniform_(-1, 1, generator=task.generator()) / width**0.5
    optimizer = Adam([A])
    with torch.enable_grad():
        for batch in items.split(BATCH):
            p1, p2, q1, q2 = (batch @ A.T).unbind(dim=1)
            losses = 1 - cosine_similarity(p1, p2) + (cosine_similarity(q1, q2) - margin).relu()
            optimizer.descend(losses.mean(), rate)
    A = A.detach()
    prompts = texts.classes @ A.T
    return Fitted(lambda x: normalize(x @ A.T), normalize(prompts) if unit_prompts else prompts)


def sentences(prompts: PromptSet, seed: int) -> list[str]:
    """Four for each item: one class in two contexts, then two classes in one context."""
    rng, subjects, texts = np.random.default_rng(seed), list(prompts.subjects.values()), []
    for _ in range(ITEMS):
        own, other = rng.choice(len(subjects), 2, replace=False)
        here, there = rng.choice(prompts.contexts, 2, replace=False)
        for k, context in ((own, here), (own, there), (own, here), (other, here)):
            texts.append(f"a photo of {rng.choice(subjects[k])} {context}")
    return texts


def fit_mini(task: Task) -> Fitted:
    """PRISM-mini: remove the attribute prompts' own directions from the images."""
    texts = task.texts
    V = basis(torch.cat([texts.directions(each) for each in texts.prompts.attributes.values()]))
    return Fitted(lambda x: normalize(x - x @ V.T @ V), texts.classes)


METHOD = Method(
    "prism",
    fit,
    ("cosine", "head"),
    ("subjects", "contexts"),
    {"rate": (0.1, 0.01), "margin": (0.5, 0.8), "unit_prompts": (False, True)},
)
MINI = Method("prism-mini", fit_mini, ("cosine", "head"), ("attributes",))
