"""The classes that the encoder confuses most, each with a few close pairs unlike one another."""

from dataclasses import dataclass

import numpy as np
from torch.nn.functional import normalize

from pairmine.mining.edges import Edges
from pairmine.store import Store

MOST_CLASS_PAIRS = 6
PAIRS_IN_ALL = 12
FEWEST_PAIRS_EACH = 4
CANDIDATES = 1000


@dataclass(frozen=True)
class Confusion:
    classes: tuple[int, int]  # places in the store's classes
    count: int  # of mined pairs between them
    examples: Edges  # `i` is in the first class and `j` in the second


def most_confused(push: Edges, store: Store) -> tuple[list[Confusion], int]:
    """The class pairs with the most mined pairs, and how many class pairs have any."""
    swap = store.labels[push.i] > store.labels[push.j]
    push = Edges(np.where(swap, push.j, push.i), np.where(swap, push.i, push.j), push.cosine)
    keys = store.labels[push.i].astype(np.int64) * len(store.classes) + store.labels[push.j]
    distinct, counts = np.unique(keys, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:MOST_CLASS_PAIRS]
    each = max(FEWEST_PAIRS_EACH, PAIRS_IN_ALL // max(len(top), 1) // 4 * 4)
    confusions = [
        Confusion(divmod(key, len(store.classes)), count, varied(push[keys == key], store, each))
        for key, count in zip(distinct[top].tolist(), counts[top].tolist(), strict=True)
    ]
    return confusions, len(distinct)


def varied(pairs: Edges, store: Store, most: int) -> Edges:
    """The closest pair, then those that are close but least like the ones before. No row recurs."""
    # Ranking within each row keeps one row with thousands of partners from filling the candidates.
    ranks = pairs.both_ways().ranks().reshape(2, -1).max(axis=0)
    pairs = pairs[np.lexsort((-pairs.cosine, ranks))[:CANDIDATES]]
    middles = normalize(store.vectors.unit(pairs.i) + store.vectors.unit(pairs.j)).numpy()
    likeness = np.full(len(pairs), -1.0)
    chosen: list[int] = []
    while len(chosen) < most and np.isfinite(likeness).any():
        best = int(np.argmax(pairs.cosine - likeness))
        chosen.append(best)
        likeness = np.maximum(likeness, middles @ middles[best])
        likeness[(pairs.i == pairs.i[best]) | (pairs.j == pairs.j[best])] = np.inf
    pairs = pairs[np.array(chosen)]
    return pairs[np.argsort(-pairs.cosine, kind="stable")]
