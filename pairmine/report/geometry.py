"""What W does to the space, measured on samples so that the cost does not grow with the data."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import eigh
from sklearn.utils.extmath import randomized_svd
from torch.nn.functional import normalize

from pairmine.mining.edges import Edges
from pairmine.projection.fitted import Projection
from pairmine.store import Store
from pairmine.store.sorting import group_by

MOST_CLASSES = 50
COSINE_ROWS = 1000
COSINE_PUSH_PAIRS = 1000
PLANE_ROWS = 2000
PLANE_COMPONENTS = 16


@dataclass(frozen=True)
class Cosines:
    """Samples of cosines in one space."""

    same: np.ndarray
    cross: np.ndarray
    push: np.ndarray


@dataclass(frozen=True)
class Spread:
    views: list[Cosines]  # before W, and after it unless it is the identity
    rows: int
    classes: int


@dataclass(frozen=True)
class Plane:
    """Rows of two classes, along the class direction and the shortcut's."""

    classes: tuple[int, int]
    places: np.ndarray
    in_second: np.ndarray
    views: list[np.ndarray]  # as in `Spread`; each is rows x 2


def cosine_spread(store: Store, push: Edges, projection: Projection) -> Spread:
    rng = np.random.default_rng(0)
    classes = rng.permutation(len(store.classes))[:MOST_CLASSES]
    places = _evenly(store.labels, classes, COSINE_ROWS)
    push = push[rng.choice(len(push), min(len(push), COSINE_PUSH_PAIRS), replace=False)]
    i, j = np.triu_indices(len(places), 1)
    same = store.labels[places[i]] == store.labels[places[j]]
    views = []
    for z, left, right in zip(
        *(_views(store, rows, projection) for rows in (places, push.i, push.j)), strict=True
    ):
        cosines = (z @ z.T).numpy()[i, j]
        views.append(Cosines(cosines[same], cosines[~same], (left * right).sum(dim=1).numpy()))
    return Spread(views, len(places), len(classes))


def class_plane(store: Store, classes: tuple[int, int], projection: Projection) -> Plane:
    """Both views share one pair of orthonormal axes, so their distances can be compared.

    The shortcut direction is the one that W suppresses most. Without a W, the one in
    which rows of one class differ most stands in for it.
    """
    places = _evenly(store.labels, np.array(classes), PLANE_ROWS)
    in_second = store.labels[places] == classes[1]
    views = [z - z.mean(dim=0) for z in _views(store, places, projection)]
    first, second = views[-1][~in_second].mean(dim=0), views[-1][in_second].mean(dim=0)
    if projection.W is None:
        within = views[0] - torch.stack([first, second])[in_second.astype(int)]
        shortcut = _principal_axes(within)[0]
    else:
        shortcut = _most_suppressed(*views)
    gap = second - first
    basis = torch.stack([normalize(gap - (gap @ shortcut) * shortcut, dim=0), shortcut], dim=1)
    return Plane(classes, places, in_second, [(z @ basis).numpy() for z in views])


def _views(store: Store, places: np.ndarray, projection: Projection) -> list[torch.Tensor]:
    unit = store.vectors.unit(places)
    return [unit] if projection.W is None else [unit, projection(unit)]


def _most_suppressed(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """The direction that loses the greatest share of its variance."""
    axes = _principal_axes(before)
    had, kept = ((z @ axes.T).double().T.cov().reshape(len(axes), -1) for z in (before, after))
    # Without the ridge, a direction that had next to no variance could win by losing it.
    ridge = (0.01 * had.trace() + 1e-12) * torch.eye(len(axes))
    mix = eigh((had - kept).numpy(), (had + ridge).numpy())[1][:, -1]
    return normalize(torch.from_numpy(mix).float() @ axes, dim=0)


def _principal_axes(centred: torch.Tensor) -> torch.Tensor:
    count = min(PLANE_COMPONENTS, *centred.shape)
    return torch.from_numpy(randomized_svd(centred.numpy(), count, n_iter=2, random_state=0)[2])


def _evenly(labels: np.ndarray, classes: np.ndarray, most: int) -> np.ndarray:
    """Random places, with an equal quota for each of `classes`."""
    rng, places = np.random.default_rng(0), np.flatnonzero(np.isin(labels, classes))
    picks = [
        rng.choice(members, min(len(members), most // len(classes)), replace=False)
        for _, members in group_by(labels[places])
    ]
    return places[rng.permutation(np.concatenate(picks))]
