"""A pair set: the result of mining, in memory and on disk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.errors import Damaged, PairmineError, require_choice
from pairmine.mining.edges import Edges
from pairmine.mining.options import Options
from pairmine.mining.sampling import Recall
from pairmine.runtime.files.paths import Address, Location, locate
from pairmine.runtime.machine import spans
from pairmine.runtime.manifests import read_output, write_manifest
from pairmine.runtime.outputs import Output, staged
from pairmine.store import Store

PART_PAIRS = 1 << 24


@dataclass(frozen=True, repr=False)
class Pairs:
    """Close pairs from different classes (`push`) and distant pairs from one class (`pull`).

    Both tables have the columns `i`, `j` and `cosine`, plus `id_i` and `id_j` if the data has
    ids. `i < j` are row numbers in the input's own order, and the tables are sorted by them.
    `info` holds the thresholds, counts, engine, recall and notes, as the manifest does.
    """

    push: pa.Table
    pull: pa.Table
    info: dict[str, Any]

    @property
    def recall(self) -> Recall:
        return Recall(**self.info["recall"])

    def __repr__(self) -> str:
        info = self.info
        push = f"{info['push_pairs']:,} push pairs among {info['rows']:,} rows"
        if info["push_pairs"]:
            push += f", cosines {info['lowest_cosine']:.4f} to {info['highest_cosine']:.4f}"
        lines = [
            push,
            f"{info['pull_pairs']:,} pull pairs, cosines below {info['pull_below']:.4f}",
            f"Engine {info['engine']}, recall {self.recall}",
        ]
        return "\n".join(lines + info["notes"])

    def tighten(
        self,
        *,
        push_pairs: int | None = None,
        push_above: float | None = None,
        neighbors: int | None = None,
    ) -> "Pairs":
        """Keep only the closer push pairs, without mining again. The pull set stays as it is."""
        new = Options(push_pairs=push_pairs, push_above=push_above, neighbors=neighbors)
        old = self.info["selection"]
        i, j, cosine = (self.push[name].to_numpy() for name in ("i", "j", "cosine"))
        floor = old["push_above"] if old["push_above"] is not None else cosine.min(initial=1)
        if new.neighbors and new.neighbors <= (old["neighbors"] or 0):
            keep = (Edges(i, j, cosine).both_ways().ranks() < new.neighbors).reshape(2, -1).any(0)
        elif new.push_pairs and new.push_pairs <= len(cosine) and not old["neighbors"]:
            keep = np.zeros(len(cosine), bool)
            keep[Edges(np.arange(len(i)), j, cosine).closest(new.push_pairs).i] = True
        elif new.push_above is not None and new.push_above >= floor and not old["neighbors"]:
            keep = cosine > np.float64(new.push_above)
        else:
            held = (
                f"each row's {old['neighbors']} neighbours"
                if old["neighbors"]
                else (f"the {len(cosine):,} pairs from cosine {floor:.4f} up")
            )
            raise PairmineError(
                f"This pair set holds {held}, which need not cover that selection. Mine again."
            )
        push, notes = self.push.filter(keep), self.info["notes"]
        if self.info["engine"] != "exact":
            notes = [*notes, f"Recall was measured before tightening, on {len(cosine):,} pairs."]
        changes = {"selection": new.selection, "push_pairs": len(push), "notes": notes}
        changes["lowest_cosine"] = float(cosine[keep].min()) if len(push) else None
        return Pairs(push, self.pull, self.info | changes)

    def to_pandas(self, kind: str = "push") -> Any:
        """The push or pull pairs as a DataFrame. Needs pandas."""
        return self._table(kind).to_pandas()

    def to_sparse(self, kind: str = "push") -> Any:
        """The push or pull pairs' cosines as a symmetric SciPy CSR array over the input's rows."""
        from scipy.sparse import csr_array

        edges = Edges(*(self._table(kind)[name].to_numpy() for name in ("i", "j", "cosine")))
        edges, size = edges.both_ways(), self.info["input_rows"]
        return csr_array((edges.cosine, (edges.i, edges.j)), shape=(size, size))

    def _table(self, kind: str) -> pa.Table:
        require_choice("kind", kind, ("push", "pull"))
        return getattr(self, kind)

    def edges(self, store: Store) -> tuple[Edges, Edges]:
        """The push and pull pairs as places in `store`, which must be the rows they came from."""
        if self.info["fingerprint"] != store.fingerprint:
            raise PairmineError(
                f"These pairs were mined from other rows or labels ({self.info['rows']:,} rows of "
                f"split {self.info['split'] or 'all'!r}; this data has {len(store):,}). "
                "Use the same data and split, or mine again."
            )
        places = np.zeros(store.rows.max() + 1, np.int32)
        places[store.rows] = np.arange(len(store))
        push, pull = (
            Edges(places[t["i"].to_numpy()], places[t["j"].to_numpy()], t["cosine"].to_numpy())
            for t in (self.push, self.pull)
        )
        return push, pull

    def save(self, path: Output, *, overwrite: bool = False) -> None:
        with staged(path, "pair set", overwrite) as folder:
            for name, table in (("push", self.push), ("pull", self.pull)):
                (folder / name).mkdir()
                for number, span in enumerate(spans(len(table), PART_PAIRS) or [slice(0)]):
                    file = folder / name / f"part-{number:05d}.parquet"
                    pq.write_table(table[span], file, use_dictionary=False)
            write_manifest(folder, "pair set", self.info)

    @staticmethod
    def load(path: Address) -> "Pairs":
        info, files = read_output(path, "pair set")
        tables = []
        for name in ("push", "pull"):
            parts = [content for file, content in files.items() if file.startswith(f"{name}/")]
            try:
                table = pa.concat_tables(pq.ParquetFile(part).read() for part in parts)
                if len(table) != info[f"{name}_pairs"]:
                    raise ValueError(f"it has {len(table)} pairs, not {info[f'{name}_pairs']}")
            except (ValueError, OSError) as error:
                raise Damaged(locate(path) / name, error) from error
            tables.append(table)
        return Pairs(tables[0], tables[1], info)


class SavedPairs(Pairs):
    """A pair set that a cluster wrote. Its tables are read only if they are used."""

    def __init__(self, path: Location, info: dict[str, Any]) -> None:
        vars(self).update(path=path, info=info)

    def __getattr__(self, name: str) -> pa.Table:
        if name not in ("push", "pull"):
            raise AttributeError(name)
        saved = Pairs.load(self.path)
        if saved.info != self.info:
            raise PairmineError(f"{self.path} has been replaced since. Open it with Pairs.load.")
        vars(self).update(vars(saved))
        return getattr(saved, name)


def nothing_selected(threshold: float | None, highest: float) -> str:
    return (
        f"No cross-class pair is above {threshold}; the highest cosine seen is {highest:.4f}. "
        "Lower --push-above, or select by count with --push-pairs."
    )


def to_table(edges: Edges, store: Store) -> pa.Table:
    """Sorted, unordered `edges` in the input's own row numbers."""
    i, j = store.rows[edges.i], store.rows[edges.j]
    cosine = edges.cosine
    if (np.diff(store.rows) < 0).any():
        edges = Edges(i, j, cosine).unordered()
        i, j, cosine = edges.i.astype(np.int64), edges.j.astype(np.int64), edges.cosine
    columns = {"i": i, "j": j, "cosine": cosine}
    if "id" in store.column_names:
        ids = store.metadata["id"].combine_chunks()
        for name, rows in (("id_i", i), ("id_j", j)):
            # In pieces, since one Arrow array of strings holds at most 2 GB.
            pieces = [ids.take(rows[span]) for span in spans(len(rows), 1 << 20)]
            columns[name] = pa.chunked_array(pieces, ids.type)
    return pa.table(columns)
