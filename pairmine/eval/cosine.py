"""The paper's cosine rule: the class whose prompt lies closest."""

from dataclasses import dataclass
from typing import Any

import torch

from pairmine.encode.inputs import RecordedEncoder
from pairmine.encode.prompts import Prompts, embed_prompts
from pairmine.errors import PairmineError
from pairmine.eval.prompt_set import load_prompt_set
from pairmine.projection.applying import as_model
from pairmine.projection.fitted import Classifier, Head, Projection

LOGIT_SCALE = 100.0  # CLIP's own; it shapes the probabilities and not the predictions


@dataclass(frozen=True)
class CosineRule:
    """Both classifiers compare with the prompts as they are, never projected."""

    prompts: dict[str, list[str]]
    projected: Classifier
    zero_shot: Classifier

    @staticmethod
    def of(model: Any, prompts: Prompts, encoder: RecordedEncoder) -> "CosineRule":
        """Of a prompt set, only the class prompts are used."""
        model = as_model(model)
        texts = load_prompt_set(prompts, model.classes.tolist()).classes
        directions, width = embed_prompts(encoder.loaded, texts), model.info["width"]
        if directions.shape[1] != width:
            raise PairmineError(
                f"The prompts have {directions.shape[1]} values, but the model was fitted on rows "
                f"of {width}. Give --encoder the model that made those rows."
            )
        head = Head(LOGIT_SCALE * directions, torch.zeros(len(directions)))
        return CosineRule(
            texts, Classifier(model.classifier.projection, head), Classifier(Projection(), head)
        )
