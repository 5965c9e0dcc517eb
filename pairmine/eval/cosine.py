"""The paper's cosine rule: the class whose prompt lies closest."""

from dataclasses import dataclass

import torch

from pairmine.encode.inputs import RecordedEncoder
from pairmine.encode.prompts import Prompts, class_prompts, embed_prompts
from pairmine.errors import PairmineError
from pairmine.projection import Debiaser
from pairmine.projection.head import Head
from pairmine.projection.model import Classifier

LOGIT_SCALE = 100.0  # CLIP's own; it shapes the probabilities and not the predictions


@dataclass(frozen=True)
class CosineRule:
    """Both classifiers compare with the prompts as they are, never projected."""

    prompts: dict[str, list[str]]
    projected: Classifier
    zero_shot: Classifier

    @staticmethod
    def of(debiaser: Debiaser, prompts: Prompts, encoder: RecordedEncoder) -> "CosineRule":
        texts = class_prompts(prompts, debiaser.classes_.tolist())
        directions = embed_prompts(encoder.loaded, texts)
        if directions.shape[1] != debiaser.n_features_in_:
            raise PairmineError(
                f"The prompts have {directions.shape[1]} values, but the model was fitted on rows "
                f"of {debiaser.n_features_in_}. Give --encoder the model that made those rows."
            )
        head = Head(LOGIT_SCALE * directions, torch.zeros(len(directions)))
        W = debiaser.model_.classifier.W
        return CosineRule(texts, Classifier(W, head), Classifier(None, head))
