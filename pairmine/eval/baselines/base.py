"""The one interface: a `Method` turns a `Task` and its settings into a `Fitted`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import torch

from pairmine.encode.encoder import Encoder
from pairmine.encode.prompts import embed_texts, mean_directions
from pairmine.errors import PairmineError
from pairmine.eval.baselines.rows import Rows
from pairmine.eval.prompt_set import PromptSet
from pairmine.projection.fitted import Head
from pairmine.projection.head import balanced
from pairmine.projection.logistic import solve_head

HEAD_CS = (1.0, 10.0, 100.0, 1000.0)


class Texts:
    """A prompt set's embeddings. Each text is encoded once, and only if a method asks for it."""

    def __init__(self, prompts: PromptSet, encoder: Encoder, width: int) -> None:
        self.prompts, self._encoder = prompts, encoder
        self._known: dict[str, torch.Tensor] = {}
        self.classes = self.directions(prompts.classes)
        if self.classes.shape[1] != width:
            raise PairmineError(
                f"The prompts have {self.classes.shape[1]} values, but the rows have {width}. "
                "Give --encoder the model that made the rows."
            )

    def raw(self, texts: Iterable[str]) -> torch.Tensor:
        """One row for each text, not normalised."""
        texts = list(texts)
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(new, embed_texts(self._encoder, new), strict=True))
        return torch.stack([self._known[text] for text in texts])

    def directions(self, groups: Mapping[str, list[str]]) -> torch.Tensor:
        """One unit row for each group of texts."""
        return mean_directions([self.raw(texts) for texts in groups.values()])


@dataclass(frozen=True)
class Task:
    """What a method may learn from. It never holds a test row."""

    train: Rows
    val: Rows | None = None
    embedded: Texts | None = None
    sae: Mapping[str, torch.Tensor] | None = None
    steps: int = 1000
    seed: int = 0

    @property
    def texts(self) -> Texts:
        assert self.embedded is not None, "a method that reads texts must say so in `needs`"
        return self.embedded

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


def unchanged(x: torch.Tensor) -> torch.Tensor:
    return x


@dataclass(frozen=True)
class Fitted:
    features: Callable[[torch.Tensor], torch.Tensor] = unchanged  # of unit embeddings
    prompts: torch.Tensor | None = None  # for the cosine rule, one row for each class
    head: Head | None = None  # without one, the head rule fits the plain head on the features
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Method:
    name: str
    fit: Callable[..., Fitted]  # takes a task, and one value of each setting in `grid`
    rules: tuple[str, ...]  # "cosine", "head" or both
    needs: tuple[str, ...]  # "labels", "groups", or parts of a prompt set
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    learns_from_val: bool = False  # then it is tuned on one half of the rows, having seen the other

    def settings(self) -> list[dict[str, Any]]:
        choices = product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in choices]


def balanced_head(rows: Rows, z: torch.Tensor, C: float, weights: np.ndarray | None = None) -> Head:
    """The head on features `z` of `rows`, with the same total weight in every class."""
    return solve_head(z, rows.y, balanced(rows.y, weights), C, len(rows.classes))


def basis(vectors: torch.Tensor) -> torch.Tensor:
    """Orthonormal rows with the same span as those of `vectors`."""
    _, strengths, axes = torch.linalg.svd(vectors, full_matrices=False)
    return axes[strengths > 1e-5 * strengths[0]]


def standardiser(x: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    mean, deviation = x.mean(dim=0), x.std(dim=0).clamp(min=1e-6)
    return lambda rows: (rows - mean) / deviation
