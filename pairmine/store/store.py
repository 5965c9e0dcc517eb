"""Embeddings with their labels and metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairmine.errors import NoRows, PairmineError, listing
from pairmine.runtime.files.paths import Location
from pairmine.store.checking import Digest
from pairmine.store.columns import is_text, require_column
from pairmine.store.splits import matching
from pairmine.store.values import places_among, plain
from pairmine.store.vectors import Vectors


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    """A view of some or all rows of a data set. `pairmine.open` makes one.

    Selecting rows copies no embeddings, and `rows` keeps their numbers in the whole input.
    """

    vectors: Vectors
    metadata: pa.Table  # of the whole input, so it is indexed by `rows`
    path: Location | None = None  # where the shards lie, if they are pairmine's own
    known_digest: str | None = None
    encoder: dict[str, Any] | None = None
    split_name: str | None = None
    inputs: tuple[Location, ...] = ()  # what it was read from, which no output may replace
    invalid: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # rows that were skipped

    def __len__(self) -> int:
        return len(self.vectors)

    def __repr__(self) -> str:
        return f"Store({len(self):,} x {self.width}, columns={self.column_names})"

    @property
    def width(self) -> int:
        return self.vectors.width

    @property
    def rows(self) -> np.ndarray:
        return self.vectors.rows

    @property
    def column_names(self) -> list[str]:
        return self.metadata.column_names

    @property
    def ids(self) -> pa.ChunkedArray:
        """The user's ids, or else the row numbers."""
        return self.column("id") if "id" in self.column_names else pa.chunked_array([self.rows])

    def column(self, name: str) -> pa.ChunkedArray:
        column = self.metadata[require_column(self.column_names, name)]
        if column.type == pa.string_view() or (is_text(column.type) and column.nbytes >= 1 << 31):
            column = column.cast(pa.large_string())
        return column.take(self.rows)

    def table(self, names: Sequence[str] | None = None) -> pa.Table:
        names = self.column_names if names is None else names
        return pa.table({name: self.column(name) for name in names})

    def to_numpy(self) -> np.ndarray:
        """The embeddings as stored, copied into memory."""
        return self.vectors.raw(slice(None))

    def select(self, which: np.ndarray | slice) -> "Store":
        return replace(self, vectors=self.vectors.select(which))

    def split(self, name: str | None = None, default: str = "all") -> "Store":
        """The rows of split `name`, or every row for "all".

        Without a name, take `default` if there is a split column and no split was chosen before.
        """
        if name is None:
            if self.split_name is not None or "split" not in self.column_names:
                return self
            name = default
        if name == "all":
            return replace(self, split_name=self.split_name or name)
        if "split" not in self.column_names:
            raise PairmineError(
                f"There is no split column to find {name!r} in. Name one with --split-column."
            )
        values, codes = encode(self.column("split"))
        if not (wanted := matching(name, values.tolist())):
            raise NoRows(
                f"No row is in split {name!r}; the splits are {listing(values.tolist())}.",
                "Choose one with --split, or use --split all.",
            )
        return replace(self.select(np.isin(codes, wanted)), split_name=name)

    def labelled(self) -> "Store":
        """The rows that have a label."""
        missing = int((self.labels < 0).sum())
        if missing == len(self):
            raise NoRows("None of these rows has a label.", "Check --label-column and --split.")
        return self.select(self.labels >= 0) if missing else self

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted."""
        return self._encoded_labels[0]

    @property
    def labels(self) -> np.ndarray:
        """Each row's place in `classes`, or -1 if it has no label."""
        return self._encoded_labels[1]

    def labels_among(self, classes: np.ndarray) -> np.ndarray:
        """Each row's place among a model's `classes`, which must include every label here."""
        ours, known = self.classes.tolist(), classes.tolist()
        places = places_among(ours, known)
        if unseen := [label for label, place in zip(ours, places, strict=True) if place is None]:
            raise PairmineError(
                f"The labels {listing(unseen)} were not among the training rows, which had "
                f"{listing(known)}. Check --label-column, or remove or relabel those rows."
            )
        return np.array([*places, -1])[self.labels]

    @cached_property
    def _encoded_labels(self) -> tuple[np.ndarray, np.ndarray]:
        if "label" not in self.column_names:
            raise PairmineError(
                f"There is no column 'label' (the columns are {listing(self.column_names, 30)}). "
                "Name it with --label-column, or give a file of labels with --labels."
            )
        return encode(self.column("label"))

    @cached_property
    def digest(self) -> str:
        """A hash of the whole input's embeddings."""
        if self.known_digest:
            return self.known_digest
        digest = Digest()
        for chunk in self.vectors.chunks:
            digest.update(np.asarray(chunk))
        return str(digest)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the embeddings, of which rows are selected and of their classes."""
        digest = Digest()
        for part in (np.frombuffer(self.digest.encode(), np.uint8), self.rows, self.labels):
            digest.update(part)
        return str(digest)


def encode(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values, and each row's place among them: -1 for null, NaN or ""."""
    column = plain(column)
    if column.null_count == len(column):
        return np.array([]), np.full(len(column), -1, np.int32)
    values = pc.unique(column).drop_null().sort()
    values = values.filter([value == value and value != "" for value in values.to_pylist()])
    codes = pc.index_in(column, values).fill_null(-1).to_numpy()
    return values.to_numpy(zero_copy_only=False), codes


MOST_NAMED = 10


def account(*used: Store) -> list[str]:
    """A note on the rows that are in none of these views of one input, if there are any."""
    store = used[0]
    left = np.ones(store.vectors.starts[-1], bool)
    for view in used:
        left[view.rows] = False
    total, count = len(left), int(left.sum())
    if not count:
        return []
    reasons = {"invalid": int(left[store.invalid].sum())}
    left[store.invalid] = False
    if "split" in store.column_names and all(view.split_name != "all" for view in used):
        splits, codes = encode(store.metadata["split"])
        taken = np.concatenate([np.unique(codes[view.rows]) for view in used])
        elsewhere = left & ~np.isin(codes, taken)
        nowhere, *counts = np.bincount(codes[elsewhere] + 1, minlength=len(splits) + 1).tolist()
        others = [(split, n) for split, n in zip(splits.tolist(), counts, strict=True) if n]
        reasons |= {f"in the split {split!r}": n for split, n in others[:MOST_NAMED]}
        reasons["in further splits"] = sum(n for _, n in others[MOST_NAMED:])
        reasons["in no split"] = nowhere
        left &= ~elsewhere
    if "label" in store.column_names:
        reasons["without a label"] = store.metadata["label"].filter(left).null_count
    reasons["not selected"] = count - sum(reasons.values())
    parts = ", ".join(f"{n:,} {reason}" for reason, n in reasons.items() if n)
    return [f"Of {total:,} rows, {total - count:,} were used. Left out: {parts}."]


def differences(one: dict[str, Any], other: dict[str, Any]) -> str:
    """What sets two embedding spaces apart, or nothing. The name alone does not."""
    return " and ".join(key for key in one if key != "model" and one[key] != other.get(key))
