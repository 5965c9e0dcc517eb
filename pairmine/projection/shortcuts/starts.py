"""First guesses at an attribute, most of them from the mined pairs, as (values, rows) chances."""

from collections.abc import Iterator

import torch

from pairmine.mining.edges import Edges
from pairmine.projection.shortcuts.mixture import MOST_CLASS_AXES, Attribute, Whitened
from pairmine.projection.shortcuts.sample import leading_axes, principal_axes

COMPONENTS, SHARED_AXES = 64, 8


def starts(z: torch.Tensor, rows: Whitened, nearest: Edges) -> Iterator[torch.Tensor]:
    """`nearest` leads from each row to its nearest rows of other classes."""
    z, labels = z[:, :COMPONENTS], rows.labels
    i, j = torch.from_numpy(nearest.i).long(), torch.from_numpy(nearest.j).long()
    if labels.classes <= MOST_CLASS_AXES:
        yield from _hubs(labels.own, i, j)
        yield _borderland(rows)
    shared = z @ _shared_axes(z, i, j, labels.weights[i] ** 2)
    for axis in shared.T[:3]:
        yield _clusters(axis[:, None], 1)
    for splits in (2, 3) if labels.classes > MOST_CLASS_AXES else ():
        yield _clusters(shared, splits)
    # Where one class has both values equally often, that is most of what varies within it.
    for own in range(2) if labels.classes == 2 else ():
        for axis in (z @ principal_axes(z[labels.own == own], 2)).T:
            yield _clusters(axis[:, None], 1)


def twin(attribute: Attribute) -> torch.Tensor:
    """The guess that a fit of two classes and values has the two the wrong way round."""
    gaps = torch.cat([attribute.class_vectors.diff(), attribute.value_vectors.diff()], dim=1)
    return _clusters((torch.linalg.pinv(gaps) @ attribute.points)[:1].T, 1)


def _hubs(own: torch.Tensor, i: torch.Tensor, j: torch.Tensor) -> Iterator[torch.Tensor]:
    """Each class has a usual value. A row with another class's is the nearest to its many rows."""
    sizes = own.bincount().float()
    picks = torch.zeros(len(sizes), len(own)).index_put_((own[i], j), 1 / sizes[own[i]], True)
    picks *= sizes[own] * len(own) / len(i)  # so that the average row is picked once
    for even_odds in (4, 10):
        odds = picks.square() + torch.eye(len(sizes))[own].T * even_odds**2
        yield odds / odds.sum(dim=0)


def _borderland(rows: Whitened) -> torch.Tensor:
    """For an attribute too faint to steer the pairs: a row towards another class has its value."""
    logs = rows.distances.square() / -2
    return (logs - 3 * torch.eye(len(logs))[rows.labels.own].T).softmax(dim=0)


def _shared_axes(
    z: torch.Tensor, i: torch.Tensor, j: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """The directions along which the two rows of a pair agree most. The class is not among them."""
    centre = (z[i] + z[j]).T @ weights / (2 * weights.sum())
    cross = ((z[i] - centre).T * weights) @ (z[j] - centre)
    return leading_axes(cross + cross.T, SHARED_AXES)


def _clusters(x: torch.Tensor, splits: int) -> torch.Tensor:
    """k-means, from the signs along the first `splits` axes."""
    x = x - x.mean(dim=0)
    homes = ((x[:, :splits] > 0) * 2 ** torch.arange(splits)).sum(dim=1)
    for _ in range(8):
        members = (homes == homes.unique()[:, None]).float()
        homes = torch.cdist(x, members @ x / members.sum(dim=1, keepdim=True)).argmin(dim=1)
    return (homes == homes.unique()[:, None]).float()
