"""The sparse autoencoder that SEMi works in: loaded from a file, or a small one trained here."""

from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, mse_loss, normalize

from pairmine.errors import PairmineError, listing
from pairmine.projection.adam import Adam
from pairmine.runtime.files.paths import PathLike

Weights = Mapping[str, Tensor]
LATENTS = 512
STEPS = 400
BATCH = 64
RATE = 2e-3
# The published loss has two nested levels of sparsity, and counts the sparser one twice.
LEVELS = ((32, 2.0), (64, 1.0))


def encode(sae: Weights, e: Tensor) -> Tensor:
    return linear(e - sae["bpre"], sae["encoder.weight"], sae["encoder.bias"]).relu()


def decode(sae: Weights, h: Tensor) -> Tensor:
    return linear(h, sae["decoder.weight"], sae["bpre"])


def load(path: PathLike, width: int) -> Weights:
    try:
        is_safetensors = Path(path).suffix == ".safetensors"
        found = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise PairmineError(
            f"Cannot read {path} as plain tensors. Give --sae a safetensors file or a state dict."
        ) from error
    items = found.items() if isinstance(found, Mapping) else ()
    sae = {name: value.float() for name, value in items if isinstance(value, Tensor)}
    latents = sae["encoder.bias"].numel() if "encoder.bias" in sae else LATENTS
    shapes = {
        "bpre": (width,),
        "encoder.weight": (latents, width),
        "encoder.bias": (latents,),
        "decoder.weight": (width, latents),
    }
    if wrong := [n for n, shape in shapes.items() if n not in sae or sae[n].shape != shape]:
        raise PairmineError(
            f"In {path}, {listing(wrong)} are missing or do not suit rows of {width} values. "
            "Give --sae an autoencoder for the same encoder."
        )
    return sae


def train(e: Tensor, rng: torch.Generator) -> Weights:
    mean = e.mean(dim=0)
    scale = (e - mean).norm(dim=1).mean()  # so that one learning rate suits every encoder
    atoms = normalize(torch.randn(LATENTS, e.shape[1], generator=rng))
    sae = {
        "bpre": mean / scale,
        "encoder.weight": atoms / 2,
        "encoder.bias": torch.zeros(LATENTS),
        "decoder.weight": atoms.T.contiguous(),
    }
    optimizer = Adam(sae.values())
    with torch.enable_grad():
        for _ in range(STEPS):
            batch = e[torch.randint(len(e), (BATCH,), generator=rng)] / scale
            h = encode(sae, batch)
            losses = [
                weight * mse_loss(decode(sae, h * (h >= h.topk(k).values[:, -1:])), batch)
                for k, weight in LEVELS
            ]
            optimizer.descend(torch.stack(losses).sum(), RATE)
    return {name: each.detach() * (scale if each.ndim == 1 else 1) for name, each in sae.items()}
