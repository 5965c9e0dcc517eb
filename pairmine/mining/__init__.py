"""Finding pairs: plan tiles, run tiles, merge. Start reading at `api.mine_pairs`."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from pairmine.mining.api import estimate_mining as estimate_mining
    from pairmine.mining.api import mine_pairs as mine_pairs
    from pairmine.mining.pairs import Pairs as Pairs

# Loaded on first use, since the command line reads `options` from here and must start at once.
_EXPORTS = {"api": ["estimate_mining", "mine_pairs"], "pairs": ["Pairs"]}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_EXPORTS)
