"""PRISM-mini (arXiv 2507.08979): remove the attribute prompts' own directions from the images."""

import torch
from torch.nn.functional import normalize

from pairmine.eval.baselines.base import Fitted, Method, Task, basis


def fit(task: Task) -> Fitted:
    texts = task.texts
    V = basis(torch.cat([texts.directions(each) for each in texts.prompts.attributes.values()]))
    return Fitted(lambda x: normalize(x - x @ V.T @ V), texts.classes)


METHOD = Method("prism-mini", fit, ("cosine", "head"), ("attributes",))
