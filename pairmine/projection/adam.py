"""Adam without `torch.optim.Optimizer`, whose first use spends seconds importing a compiler."""

from collections.abc import Iterable

import torch
from torch.optim.adam import adam


class Adam:
    """Takes the same steps as `torch.optim.Adam`, on contiguous tensors in place."""

    def __init__(self, tensors: Iterable[torch.Tensor], weight_decay: float = 0.0) -> None:
        self.tensors = [tensor.requires_grad_() for tensor in tensors]
        self.weight_decay = weight_decay
        self._means = [torch.zeros_like(tensor) for tensor in self.tensors]
        self._squares = [torch.zeros_like(tensor) for tensor in self.tensors]
        self._steps = [tensor.new_zeros(()) for tensor in self.tensors]

    def descend(self, loss: torch.Tensor, rate: float) -> None:
        # The fused kernel ignores strides.
        slopes = [slope.contiguous() for slope in torch.autograd.grad(loss, self.tensors)]
        with torch.no_grad():
            adam(
                self.tensors,
                slopes,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )
