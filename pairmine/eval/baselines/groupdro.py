"""GroupDRO (arXiv 1911.08731) on a linear head: descend on the groups whose loss is highest."""

import torch

from pairmine.eval.baselines.base import Fitted, Method, Task, standardiser
from pairmine.projection.fitted import Head

RATE = 0.01
GROUP_RATE = 0.1


def fit(task: Task, adjustment: float, decay: float, steps: int) -> Fitted:
    train = task.train
    features = standardiser(train.x)
    x, groups = features(train.x), torch.from_numpy(train.groups)
    targets = torch.eye(len(train.classes))[:, train.y]
    sizes = groups.bincount()
    weight, bias = torch.zeros(len(targets), x.shape[1]), torch.zeros(len(targets))
    log_q = torch.zeros(len(sizes))
    for _ in range(steps):
        logs = torch.addmm(bias[:, None], weight, x.T).log_softmax(dim=0)
        losses = groups.bincount(-(logs * targets).sum(dim=0)) / sizes
        log_q += GROUP_RATE * (losses + adjustment / sizes.sqrt())
        errors = (logs.exp() - targets) * (log_q.softmax(dim=0) / sizes)[groups]
        weight -= RATE * (errors @ x + decay * weight)
        bias -= RATE * errors.sum(dim=1)
    return Fitted(features, head=Head(weight, bias))


METHOD = Method(
    "groupdro",
    fit,
    ("head",),
    ("labels", "groups"),
    {"adjustment": (0, 1), "decay": (0.01, 0.3), "steps": (100, 500)},
)
