"""Random numbers for samples that must be independent of each other."""

import numpy as np


def stream(purpose: str, seed: int = 0) -> np.random.Generator:
    """Draws from one seed overlap heavily, also with whatever the user drew from that seed."""
    return np.random.default_rng([seed, *purpose.encode()])
