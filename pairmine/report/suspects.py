"""Training rows worth a second look: those that defy the shortcut, and likely label errors."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pairmine.mining.edges import Edges
from pairmine.projection.groupby import turns_in_class
from pairmine.store import Store


@dataclass(frozen=True)
class Ranking:
    """Places in the store, the likeliest first."""

    places: np.ndarray
    scores: np.ndarray
    basis: str  # what a score is: "chance", by the fitted model, or a count of "mined_pairs"

    def __len__(self) -> int:
        return len(self.places)

    @staticmethod
    def of(places: np.ndarray, scores: np.ndarray, basis: str) -> "Ranking":
        order = np.argsort(-scores, kind="stable")
        return Ranking(places[order], scores[order], basis)

    def leaders(self, labels: np.ndarray, most: int) -> "Ranking":
        """The top of each class in turn, so that no class crowds out the others."""
        taken = np.argsort(turns_in_class(labels[self.places]), kind="stable")[:most]
        taken = taken[np.argsort(labels[self.places[taken]], kind="stable")]
        return Ranking(self.places[taken], self.scores[taken], self.basis)


def by_chance(conflicts: pa.Table, column: str, store: Store) -> Ranking:
    """The rows of `Debiaser.conflicts_` whose chance in `column` is above a half."""
    chances = conflicts[column].to_numpy()
    likely = chances > 0.5
    _, places, found = np.intersect1d(
        store.rows, conflicts["row"].to_numpy()[likely], assume_unique=True, return_indices=True
    )
    return Ranking.of(places, chances[likely][found], "chance")


def by_mined_pairs(push: Edges) -> Ranking:
    """The rows that are in at least as many pairs as their partners are on average.

    A row that has another class's shortcut lies among that class's many usual rows. So it is in
    many pairs, and each of them in few.
    """
    ends = push.both_ways()
    counts = np.bincount(ends.i)
    partners = np.bincount(ends.i, counts[ends.j])
    places = np.flatnonzero((counts > 0) & (counts**2 >= partners))
    return Ranking.of(places, counts[places], "mined_pairs")


def conflicts_table(ranking: Ranking, store: Store) -> pa.Table:
    scores = {"score": ranking.scores.astype(np.float32), "ranked_by": _all(ranking.basis, ranking)}
    return pa.table(_identity(ranking.places, store) | scores)


def label_errors_table(twins: Edges, mislabelled: Ranking, store: Store) -> pa.Table:
    """One row for each pair of near-identical rows, then one for each row that looks wrong."""
    others = {f"other_{name}": cells for name, cells in _identity(twins.j, store).items()}
    paired = {"reason": _all("near_identical", twins), "score": twins.cosine} | others
    alone = {"reason": _all("like_another_class", mislabelled), "score": mislabelled.scores}
    parts = [_identity(twins.i, store) | paired, _identity(mislabelled.places, store) | alone]
    return pa.concat_tables(map(pa.table, parts), promote_options="permissive")


def _identity(places: np.ndarray, store: Store) -> dict[str, pa.ChunkedArray | np.ndarray]:
    rows = store.select(places)
    return {"row": rows.rows, "id": rows.ids, "label": rows.column("label")}


def _all(word: str, rows: Edges | Ranking) -> pa.Array:
    return pa.repeat(word, len(rows))
