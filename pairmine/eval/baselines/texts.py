"""A prompt set's embeddings. Each text is encoded once, and only if a method asks for it."""

from collections.abc import Iterable, Mapping

import torch

from pairmine.encode.encoder import Encoder
from pairmine.encode.prompts import embed_texts, mean_directions
from pairmine.errors import PairmineError
from pairmine.eval.prompt_set import PromptSet


class Texts:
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
