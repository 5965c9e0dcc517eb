"""Confidence intervals for shares."""

import math

Z_95 = 1.959964


def wilson(share: float, count: float) -> tuple[float, float]:
    """The 95% Wilson score interval of a share observed over `count` independent trials."""
    pull = Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(share * (1 - share) * pull + pull**2 / 4) / (1 + pull)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))
