"""What a small sample says about the data, before any real work is planned."""

from functools import cached_property

import numpy as np
import torch

from pairmine.mining.screen import Encoder
from pairmine.mining.streams import stream
from pairmine.store import Vectors

CODE_WIDTHS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
# An index keeps enough components to hold this share of the squared distance of close pairs.
INDEX_SHARE = 0.7


class Survey:
    """Principal axes from one sample, and how well they tell pairs apart on another."""

    def __init__(self, vectors: Vectors, labels: np.ndarray) -> None:
        self.vectors, self.labels = vectors, labels
        size = min(len(vectors), 1024 + max(3072, 4 * vectors.width))
        rows = stream("survey").choice(len(vectors), size, replace=False)
        self._trial_rows, self._fit_rows = rows[:1024], rows[1024 if size > 2048 else 0 :]
        full = vectors.width + 1
        self.widths = [width for width in CODE_WIDTHS if width < 0.9 * full] + [full]

    def encoder(self, width: int) -> Encoder:
        return Encoder.fit(self._sample[:1024], self._components, width)

    def index_width(self) -> int:
        """A code width that does not depend on the selection, so that one index serves all."""
        left, right = self._halves
        closest, partners = (left @ right.T).max(dim=1)
        rows = closest.argsort(descending=True)[: max(1, len(left) // 2)]
        gaps = ((left[rows] - right[partners[rows]]) @ self._components).square().sum(dim=0)
        held = gaps.cumsum(0)
        enough = (w for w in self.widths if held[w - 2] >= INDEX_SHARE * held[-1])
        return next(enough)

    def survivors(self, share: float, per_row: bool) -> dict[int, float]:
        """For each code width, the share of cross-class pairs that pass when `share` are wanted."""
        left, right = self._halves
        labels = torch.from_numpy(self.labels[self._trial_rows])
        cross = labels[: len(left), None] != labels[len(labels) - len(right) :]
        cosines = (left @ right.T).masked_fill_(~cross, -1)
        total = max(1, int(cross.sum()))
        # A sample this small resolves only so rare an event; rarer ones are scaled down from it.
        if per_row:
            rank = min(len(right), max(1, round(share * total / len(left))))
            floors, seen = cosines.topk(rank).values[:, -1:], rank * len(left)
        else:
            seen = min(cosines.numel(), max(16, round(share * total)))
            floors = torch.tensor(np.partition(cosines.numpy().ravel(), -seen)[-seen])
        mean = self._sample.mean(dim=0)
        left, right = (left - mean) @ self._components, (right - mean) @ self._components
        lengths = left.norm(dim=1, keepdim=True), right.norm(dim=1, keepdim=True)
        # Rounding to codes widens the radius by about 1.6% of each row's length.
        reach = ((2 - 2 * floors).clamp(min=0).sqrt() + 0.016 * (lengths[0] + lengths[1].T)) ** 2
        needed = ((lengths[0] ** 2 + lengths[1].T ** 2 - reach) / 2).masked_fill_(~cross, 9)
        shares, heads, done = {}, torch.zeros_like(cosines), 0
        for width in self.widths:
            heads.addmm_(left[:, done : width - 1], right[:, done : width - 1].T)
            done = width - 1
            bound = heads.addr(left[:, done:].norm(dim=1), right[:, done:].norm(dim=1))
            passed = np.count_nonzero(bound.numpy() >= needed.numpy()) / total
            shares[width] = max(share, passed * min(1.0, share * total / seen) ** 0.75)
        return shares

    @cached_property
    def _halves(self) -> tuple[torch.Tensor, torch.Tensor]:
        unit = self.vectors.unit(self._trial_rows)
        return unit[: len(unit) // 2], unit[len(unit) // 2 :]

    @cached_property
    def _sample(self) -> torch.Tensor:
        return self.vectors.unit(self._fit_rows)

    @cached_property
    def _components(self) -> torch.Tensor:
        centred = self._sample - self._sample.mean(dim=0)
        return torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1)
