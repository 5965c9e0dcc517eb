"""Learning the map W from pairs, and the head on its output."""

from pairmine.projection.debiaser import Debiaser, as_debiaser

__all__ = ["Debiaser", "as_debiaser"]
