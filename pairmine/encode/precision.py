"""Inference in low precision, for as long as it is both faster and faithful."""

import logging
import threading
import time
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

log = logging.getLogger("pairmine")

PRECISIONS = ("auto", "float32")
MIN_COSINE = 0.998
MIN_SPEEDUP = 1.15
AUDIT_EVERY = 16  # batches; one image of that batch is encoded again in float32


def fast_types(device: torch.device) -> list[torch.dtype]:
    """The types worth a trial. Float16 is the more exact, unless the model overflows in it."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return [torch.float16, *[torch.bfloat16] * has_bfloat16]
    if torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return [torch.bfloat16]
    return []


class Inference:
    """Embeds batches of pixels. The first batch is the trial of the low precisions."""

    def __init__(self, tower: nn.Module, device: torch.device, precision: str = "auto") -> None:
        self.tower, self.device = tower.to(device), device
        self.untried = fast_types(device) if precision == "auto" else []
        self.low: Callable[[Tensor], Tensor] | None = None
        self.batches = 0
        self._turn = threading.Lock()
        self.verdict = ""  # of the trial
        self.description = "float32"  # of what has been returned so far

    def __call__(self, pixels: Tensor) -> Tensor:
        # A cluster's GPU worker decodes several tiles at once, and they take turns here.
        with self._turn, torch.inference_mode():
            return self._embed(pixels.to(self.device))

    def _embed(self, pixels: Tensor) -> Tensor:
        self.batches += 1
        if self.untried:
            return self._trial(pixels)
        if self.low is None:
            return self._exact(pixels)
        vectors = self.low(pixels)
        is_audited = self.batches % AUDIT_EVERY == 0
        if vectors.isfinite().all() and (
            not is_audited or _agreement(vectors[:1], self._exact(pixels[:1])) >= MIN_COSINE
        ):
            self.description = self.verdict
            return vectors
        log.warning("Low precision strayed from float32, so the other images use float32.")
        self.low = None
        if self.description == self.verdict:
            self.description += ", then float32 once it strayed"
        return self._exact(pixels)

    def _exact(self, pixels: Tensor) -> Tensor:
        return self.tower(pixels).cpu()

    def _trial(self, pixels: Tensor) -> Tensor:
        exact, exact_seconds = _timed(self._exact, pixels)
        types, self.untried = self.untried, []
        for dtype in types:
            low = _lowered(self.tower, dtype, self.device)
            try:
                vectors, seconds = _timed(low, pixels)
            except RuntimeError:  # some layer has no kernel for this type
                continue
            cosine = _agreement(vectors, exact)
            if cosine >= MIN_COSINE and seconds * MIN_SPEEDUP <= exact_seconds:
                name = str(dtype).removeprefix("torch.")
                self.low = low
                self.verdict = f"{name} (cosine to float32 {cosine:.4f} or more in the trial)"
                break
        return exact


def _lowered(
    tower: nn.Module, dtype: torch.dtype, device: torch.device
) -> Callable[[Tensor], Tensor]:
    # Autocast alone would convert every weight again for every batch.
    copy = deepcopy(tower)
    for name, parameter in copy.named_parameters():
        if parameter.ndim > 1 and name.endswith("weight"):
            parameter.data = parameter.data.to(dtype)

    def forward(pixels: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype):
            return copy(pixels).float().cpu()

    return forward


def _timed(forward: Callable[[Tensor], Tensor], pixels: Tensor) -> tuple[Tensor, float]:
    forward(pixels[:1])  # the first call also loads kernels
    start = time.perf_counter()
    return forward(pixels), time.perf_counter() - start


def _agreement(vectors: Tensor, exact: Tensor) -> float:
    """The lowest cosine. It is NaN, and so fails every comparison, after an overflow."""
    return float(torch.cosine_similarity(vectors, exact).min())
