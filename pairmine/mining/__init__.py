"""Finding pairs: plan tiles, run tiles, merge."""

from pairmine.mining.api import estimate_mining, mine_pairs
from pairmine.mining.budget import Estimate
from pairmine.mining.pairs import Pairs

__all__ = ["Estimate", "Pairs", "estimate_mining", "mine_pairs"]
