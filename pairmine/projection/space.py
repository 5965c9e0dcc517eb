"""A small summary of the training rows, which tells when other rows come from another space.

An encoder's rows lean one way, and vary most along certain axes and in certain columns. A new
domain keeps some of that. Another encoder, or another order of the columns, keeps none of it.
The bars lie between the two as measured on CLIP, DINOv2, ResNet and sentence embeddings.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from pairmine.errors import PairmineError
from pairmine.projection.groupby import class_sums
from pairmine.projection.head import balanced, sample
from pairmine.store import Store, Vectors

SUMMARY_ROWS, CHECKED_ROWS = 4096, 1024
FEWEST_SUMMARY_ROWS, FEWEST_CHECKED_ROWS = 96, 24
FEWEST_AXES, MOST_AXES, NEIGHBOURS = 2, 128, 8
UNRELATED_COSINE, MOST_COSINE_DROP = 0.25, 0.55
ODD_ROW = 0.15  # how much lower the cosine of one row alone may be
LEAST_CONTRAST = 0.1  # between a training row's share on the axes and a random row's
BLURRING_ROWS = 100
LENGTH_SLACK = 1.5


@dataclass(frozen=True)
class Space:
    centre: torch.Tensor  # the mean unit row's direction
    axes: torch.Tensor  # (width, a few), orthonormal
    profile: torch.Tensor  # which columns vary most
    cosine: torch.Tensor  # a low one, of a training row with the centre
    share: torch.Tensor  # of a held-out row's square on the axes: the mean in a low class
    lengths: torch.Tensor  # the shortest and the longest

    @staticmethod
    def of(store: Store) -> "Space":
        rows = sample(store.vectors, store.labels, balanced(store.labels), SUMMARY_ROWS)[0]
        # Copies of a row would make held-out rows look more familiar than new ones are.
        rows = rows[np.unique(store.vectors.hashes[rows], return_index=True)[1]]
        x, lengths = store.vectors.with_norms(rows)
        x, extremes = x / lengths[:, None], torch.stack([*lengths.aminmax()])
        centre, count = normalize(x.mean(dim=0), dim=0), min(store.width // 8, len(x) // 4)
        if len(x) < FEWEST_SUMMARY_ROWS or count < FEWEST_AXES:
            unknown = torch.tensor(0.0)
            return Space(centre, x[:0].T, _profile(x), unknown, unknown, extremes)
        labels = torch.from_numpy(np.unique(store.labels[rows], return_inverse=True)[1])
        axes, share = _main_axes(_levelled(x), labels, min(count, MOST_AXES))
        return Space(centre, axes, _profile(x), (x @ centre).quantile(0.01), share, extremes)

    def check_directions(self, vectors: Vectors) -> None:
        x = normalize(_some(vectors)[0])
        x = x[x.any(dim=1)]
        if len(x) and (self._leaves_the_cone(x) or self._is_unrelated(x)):
            raise PairmineError(
                "These rows do not come from the space that the model was fitted on: they have "
                "none of its training rows' main directions. Use embeddings from the same "
                "encoder, prepared alike and with the columns in the same order, or fit a model "
                "on these."
            )

    def check_lengths(self, vectors: Vectors) -> None:
        lengths, (shortest, longest) = _some(vectors)[1], self.lengths
        is_unit = len(lengths) > 2 and _are_unit(lengths) and not _are_unit(self.lengths)
        is_far = (lengths < shortest / LENGTH_SLACK) | (lengths > longest * LENGTH_SLACK)
        if is_unit or (len(lengths) > 2 and is_far.all()):
            raise PairmineError(
                f"The model reads each row's length, and was fitted on lengths from {shortest:.3g} "
                f"to {longest:.3g}, but these are about {lengths.median():.3g}. Give the "
                "embeddings on the scale of the training rows, or fit a model on these."
            )

    def _leaves_the_cone(self, x: torch.Tensor) -> bool:
        """Whether the training rows all point one way, and these do not."""
        bar = min(UNRELATED_COSINE, float(self.cosine) - MOST_COSINE_DROP)
        return bar > 0 and bool((x @ self.centre).mean() < bar - ODD_ROW / len(x))

    def _is_unrelated(self, unit: torch.Tensor) -> bool:
        """Whether the rows resemble the training rows in none of four ways."""
        width, count = self.axes.shape
        chance = count / width
        contrast, unit = float(self.share) - chance, unit.unique(dim=0)
        if contrast < LEAST_CONTRAST or len(unit) < FEWEST_CHECKED_ROWS:
            return False
        x = _levelled(unit)
        mean = x.mean(dim=0)
        # A distant domain varies along the axes only a little more than random rows do, and those
        # stray further from `chance` in a narrow space. Rows that have left a cone must do more.
        has_turned = self.cosine > 2 * UNRELATED_COSINE > 2 * (unit @ self.centre).mean()
        margin = min(0.4 * contrast, max(chance / (2 if has_turned else 4), 8 / width))
        # Some standard errors of a random correlation, and fewer where few rows blur a real one.
        correlation = (4.5 if has_turned else 3) * (
            len(x) / (len(x) + BLURRING_ROWS) / width
        ) ** 0.5
        return (
            bool(_levelled(mean) @ _levelled(self.centre) < UNRELATED_COSINE)
            and bool(_profile(unit) @ self.profile < correlation)
            and self._most_share(x) < chance + contrast / 2
            and self._most_share(normalize(x - mean)) < chance + margin
        )

    def _most_share(self, unit: torch.Tensor) -> float:
        """The rows' mean share on the axes, at the most that their number leaves possible."""
        shares = (unit @ self.axes).square().sum(dim=1)
        return float(shares.mean() + 5 * shares.std() / len(shares) ** 0.5)


def _main_axes(
    x: torch.Tensor, labels: torch.Tensor, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The leading axes of most rows, and the share on them that new rows of any class will have."""
    cut, sizes = len(x) // 4, labels.bincount()
    axes = x[cut : cut + count].T
    for _ in range(4):  # subspace iteration
        axes = torch.linalg.qr(x[cut:].T @ (x[cut:] @ axes)).Q
    # Rows of one person or video resemble each other, and new rows will be of others. So what a
    # held-out row shares with its neighbours, beyond its class, counts as random.
    residuals = normalize(x - (class_sums(labels, x, len(sizes)) / sizes[:, None])[labels])
    nearest = (residuals[:cut] @ residuals[cut:].T).topk(min(NEIGHBOURS, count)).indices
    shared = torch.linalg.qr(residuals[cut:][nearest].mT).Q
    new = x[:cut] - (shared @ (shared.mT @ x[:cut, :, None]))[..., 0]
    chance, sizes = count / len(axes), labels[:cut].bincount()
    shares = (new @ axes).square().sum(dim=1) + chance * (1 - new.square().sum(dim=1))
    return axes, (labels[:cut].bincount(shares) / sizes).nanquantile(0.01)


def _profile(unit: torch.Tensor) -> torch.Tensor:
    """The columns' ranks by variance, scaled so that a product of two is their correlation."""
    return _levelled(unit.var(dim=0, correction=0).argsort().argsort().float())


def _some(vectors: Vectors) -> tuple[torch.Tensor, torch.Tensor]:
    return vectors.with_norms(slice(None, None, 1 + len(vectors) // CHECKED_ROWS))


def _levelled(x: torch.Tensor) -> torch.Tensor:
    """Unit rows without the part that is the same in every column, which any encoder may have."""
    return normalize(x - x.mean(dim=-1, keepdim=True), dim=-1)


def _are_unit(lengths: torch.Tensor) -> bool:
    return bool((lengths - 1).abs().max() < 0.01)
