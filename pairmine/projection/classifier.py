"""A head together with the map that its input goes through."""

from dataclasses import dataclass

import torch

from pairmine.projection.features import features
from pairmine.projection.logistic import LOGITS_AT_ONCE, Head


@dataclass(frozen=True)
class Classifier:
    """`W` is None where the map is the identity. Rows come at the length they are stored at."""

    W: torch.Tensor | None
    head: Head

    def reads_lengths(self, width: int) -> bool:
        return self.head.weight.shape[1] > width

    def logits(self, rows: torch.Tensor) -> torch.Tensor:
        return self.head.logits(features(rows, self.W, self.reads_lengths(rows.shape[1])))

    def predict(self, rows: torch.Tensor) -> torch.Tensor:
        """Each row's likeliest class, by number."""
        return torch.cat([self.logits(part).argmax(dim=1) for part in self._parts(rows)])

    def likeliest(self, rows: torch.Tensor) -> torch.Tensor:
        """Two columns: the likeliest class's probability, and its number."""
        best = (self.logits(part).softmax(dim=1).max(dim=1) for part in self._parts(rows))
        return torch.cat([torch.column_stack(each) for each in best])

    def _parts(self, rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The rows in runs whose logits fit in memory, however many classes there are."""
        return rows.split(max(256, 4 * LOGITS_AT_ONCE // len(self.head.bias)))
