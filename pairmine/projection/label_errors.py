"""Near-identical rows with different labels."""

import numpy as np

from pairmine.mining.edges import Edges
from pairmine.mining.pull import same_class_cosines
from pairmine.store import Store

# Of the usual gap, in cosine, between two rows of one class.
NEAR_IDENTICAL = 0.05


def near_identical(push: Edges, store: Store) -> Edges:
    """The mined pairs so close that one of the two labels is probably wrong."""
    usual = same_class_cosines(store.vectors, store.labels, seed=0)
    gap = 1 - float(np.median(usual)) if len(usual) else 0.0
    return push[push.cosine >= 1 - max(NEAR_IDENTICAL * gap, 1e-4)]
