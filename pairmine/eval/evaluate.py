"""`evaluate`: a model's accuracy on held-out rows, beside the plain head's."""

from typing import Any

import numpy as np
import torch

from pairmine.errors import listing
from pairmine.eval.groups import score_groups
from pairmine.eval.report import Report
from pairmine.projection import Debiaser, as_debiaser
from pairmine.store import Store, as_store
from pairmine.store.groups import attribute_columns
from pairmine.store.store import encode


def evaluate(
    model: Any, X: Any, y: Any = None, *, groups: Any = None, split: str | None = None
) -> Report:
    """Score overall and by group.

    Args:
        model: A fitted `Debiaser` or its path. Any other fitted scikit-learn classifier works
            too, but has no plain head to show beside it.
        X, y: Embeddings and labels, or a store or path that holds both.
        groups: Names of the store's attribute columns, or the attributes themselves as a table,
            a mapping or an array. Without them the groups are the classes.
        split: The split to score. The default is "test" if there is a split column.
    """
    model = as_debiaser(model)
    whole = as_store(X, y)
    store = whole.split(split, default="test").labelled()
    attributes = {name: encode(c) for name, c in attribute_columns(groups, whole, store).items()}
    truth = store.labels_among(model.classes_)
    notes = []
    if isinstance(model, Debiaser):
        ours, plain = _predictions(model, store) == truth
        method, info = model.method, model.info_
        notes.append(f"The choice of settings saw {info['choice_saw']}.")
        if info["fingerprint"] == store.fingerprint:
            notes.append("These are the rows the model was fitted on, so the scores flatter it.")
    else:
        ours = model.predict(store.to_numpy()) == model.classes_[truth]
        plain, method = None, type(model).__name__
    labels = store.classes, store.labels
    scores = score_groups(ours, labels, attributes)
    if absent := np.delete(model.classes_, np.unique(truth)).tolist():
        notes.append(f"These classes have no rows here: {listing(absent)}.")
    if scores.empty_groups:
        notes.append(f"Groups with no rows, left out of mean and worst: {scores.empty_groups:,}.")
    if scores.ungrouped_rows:
        notes.append(f"Rows that lack an attribute, and so a group: {scores.ungrouped_rows:,}.")
    baseline = None if plain is None else score_groups(plain, labels, attributes)
    return Report(scores, baseline, method, notes)


def _predictions(debiaser: Debiaser, store: Store) -> np.ndarray:
    """Class numbers from the model and from the plain head, in one pass over the rows."""
    both = debiaser.model_.classifier, debiaser.model_.plain

    def predict(unit: torch.Tensor) -> torch.Tensor:
        return torch.stack([classifier.logits(unit).argmax(dim=1) for classifier in both])

    return torch.cat([part for _, part in debiaser.stream(store, predict)], dim=1).numpy()
