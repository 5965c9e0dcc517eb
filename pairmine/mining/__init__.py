"""Finding pairs: plan tiles, run tiles, merge."""

from pairmine.mining.api import mine_pairs
from pairmine.mining.estimate import Estimate, estimate_mining
from pairmine.mining.pairs import Pairs

__all__ = ["Estimate", "Pairs", "estimate_mining", "mine_pairs"]
