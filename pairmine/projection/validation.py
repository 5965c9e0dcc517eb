"""Choosing among candidates on a validation set that the user supplies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pairmine.errors import NoRows, PairmineError, listing
from pairmine.projection.applying import apply
from pairmine.projection.fitted import Classifier
from pairmine.projection.groupby import joint_groups
from pairmine.runtime.files.paths import locate
from pairmine.store import Store, as_store
from pairmine.store.attributes import attribute_columns
from pairmine.store.store import encode


@dataclass(frozen=True)
class Validation:
    store: Store
    labels: np.ndarray  # places among the training classes
    groups: np.ndarray  # each row's group number
    attributes: list[str]

    @staticmethod
    def of(val: Any, val_groups: Any, whole: Store, train: Store) -> "Validation | None":
        if val is None:
            if val_groups is not None:
                raise PairmineError("--val-groups names columns of --val, so give --val too.")
            return None
        rows = validation_rows(val, whole)
        store = rows.labelled()
        if store.width != train.width:
            raise PairmineError(
                f"Validation rows have {store.width} values, but training rows have {train.width}."
            )
        if overlap(store, train):
            raise PairmineError(
                "The validation and training rows overlap. Check --val and --split."
            )
        attributes = attribute_columns(val_groups, rows, store)
        groups = joint_groups([store.labels, *(encode(each)[1] for each in attributes.values())])
        return Validation(store, store.labels_among(train.classes), groups, list(attributes))

    def score(self, classifier: Classifier) -> tuple[float, float]:
        """Worst-group accuracy, then mean-group accuracy to break ties."""
        correct = apply(self.store.vectors, classifier.predict) == self.labels
        shares = np.bincount(self.groups, correct) / np.bincount(self.groups)
        return float(shares.min()), float(shares.mean())

    def __str__(self) -> str:
        groups = (
            f"the attributes {listing(self.attributes)}" if self.attributes else "no attributes"
        )
        return f"{len(self.store):,} validation rows with their class labels and {groups}"


def validation_rows(val: Any, whole: Store) -> Store:
    """`val` as a store: a pair (X, y), a store, a path, or the name of a split of `whole`."""
    if isinstance(val, tuple):
        return as_store(*val)
    if isinstance(val, str) and "split" in whole.column_names and not locate(val).exists():
        store, name = whole, val
    else:
        store, name = as_store(val), None
    try:
        return store.split(name, default="val")
    except NoRows as error:
        raise NoRows(error.problem, "Give --val a split's name or a file.") from error


def overlap(first: Store, second: Store) -> bool:
    """Whether two views of the same input share a row."""
    return first.digest == second.digest and bool(np.isin(first.rows, second.rows).any())
