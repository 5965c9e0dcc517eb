"""The encoders behind the accuracy benchmark's pools.

Several run at a reduced size, and all in bfloat16 where the CPU has it, so that two cores can
encode every pool in about an hour.
"""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import open_clip
import timm
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision import transforms

SENTENCE_ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "e5": "intfloat/e5-small-v2",
}
IMAGENET = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


def encode(items: Iterable[Image.Image] | Iterable[str], encoder: str) -> np.ndarray:
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    if encoder in SENTENCE_ENCODERS:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(SENTENCE_ENCODERS[encoder]).to(dtype)
        model.max_seq_length = 96
        return model.encode(list(items))
    model, side, (mean, std) = _image_model(encoder)
    model = model.eval().to(dtype, memory_format=torch.channels_last)
    prepare = transforms.Compose(
        [
            transforms.Resize(side, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(side),
            transforms.ToTensor(),
            transforms.Normalize(mean, std),
        ]
    )
    parts, items = [], iter(items)
    while batch := [prepare(image.convert("RGB")) for image in islice(items, 16)]:
        with torch.inference_mode():
            output = model(torch.stack(batch).to(dtype, memory_format=torch.channels_last))
        parts.append(getattr(output, "pooler_output", output).float().numpy())
    return np.concatenate(parts)


def _image_model(encoder: str) -> tuple[torch.nn.Module, int, tuple]:
    """The model, the side of its pictures, and their mean and standard deviation."""
    if encoder == "resnet":
        return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0), 160, IMAGENET
    if encoder == "dino":
        from transformers import AutoModel

        return AutoModel.from_pretrained("facebook/dinov2-small"), 112, IMAGENET
    if encoder == "clip":
        tower = open_clip.create_model("hf-hub:timm/vit_base_patch32_clip_224.openai").visual
        return tower, 224, (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    tower = open_clip.create_model("hf-hub:timm/ViT-B-16-SigLIP").visual
    side = {"siglip": 224, "siglip112": 112}[encoder]
    tower.trunk.set_input_size((side, side))
    return tower, side, (0.5, 0.5)
