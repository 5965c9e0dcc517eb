"""What a head reads of a row: its direction after W, or that direction at the row's length."""

from dataclasses import dataclass

import torch

from pairmine.projection.trainer import project

# Below these, a value (relative to its mean) or a log-length varies by little more than rounding.
LEAST_DEVIATION, LEAST_LOG_DEVIATION = 1e-4, 1e-2


def features(rows: torch.Tensor, W: torch.Tensor | None, lengths: bool = False) -> torch.Tensor:
    """z = Wx / |Wx|. With `lengths`, it is |x| z and then one more value, log |x|."""
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    norms = norms.where(norms > 0, 1)
    z = project(rows / norms, W)
    return torch.cat([z.mul_(norms), norms.log()], dim=1) if lengths else z


@dataclass(frozen=True)
class Scaling:
    """Centres features, so that a large offset cannot drown a fit in rounding.

    Those with lengths are standardised too: the values share a variance of 1, and log |x| has 1.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    @staticmethod
    def of(z: torch.Tensor, lengths: bool) -> "Scaling":
        mean = z.mean(dim=0)
        if not lengths:
            return Scaling(mean, torch.ones_like(mean))
        deviation = (z - mean).square_().mean(dim=0).sqrt()
        deviation = deviation.maximum(LEAST_DEVIATION * mean.abs())
        deviation[:-1] *= (z.shape[1] - 1) ** 0.5
        deviation[-1].clamp_(min=LEAST_LOG_DEVIATION)
        return Scaling(mean, deviation.where(deviation > 0, 1))

    def __call__(self, z: torch.Tensor) -> torch.Tensor:
        return z.sub_(self.mean).div_(self.scale)
