"""Data in memory, and what a `Store` does with it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from pairmine import PairmineError
from pairmine.store import as_store


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "tensor": lambda X: torch.tensor(X, requires_grad=True),
    "rows": list,
    "tensor rows": lambda X: list(torch.tensor(X, requires_grad=True)),
    "sliced arrow": lambda X: pa.array([X[0], *X])[1:],
    "chunked arrow": lambda X: pa.chunked_array([list(X[:5]), list(X[5:])]),
    "series": lambda X: pd.Series(list(X), index=range(12, 0, -1)),
    "features": lambda X: pd.DataFrame(X, columns=list("abcdefgh")),
    "frame": lambda X: pd.DataFrame({"vector": list(X), "note": "x"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(X, y, form):
    before = X.copy()
    store = as_store(FORMS[form](X), y)
    np.testing.assert_allclose(store.vectors.unit(), X / np.linalg.norm(X, axis=1)[:, None], 1e-6)
    assert store.fingerprint == as_store(before, y).fingerprint
    np.testing.assert_array_equal(X, before)


def test_an_array_is_not_copied(X):
    assert np.shares_memory(as_store(X).vectors.chunks[0], X)


@pytest.mark.parametrize("wide", [True, False])
def test_a_data_frame_with_its_own_names(X, y, wide):
    frame = pd.DataFrame(X) if wide else pd.DataFrame({"embedding": list(X)})
    frame = frame.assign(animal=pd.Categorical(y), label=0).rename_axis("id")[::-1].iloc[[0, 1, 3]]
    store = as_store(frame, label_column="animal")
    np.testing.assert_array_equal(store.to_numpy(), X[[11, 10, 8]])
    expected = {"label": ["bird", "dog", "bird"], "source_label": [0] * 3, "id": [11, 10, 8]}
    assert store.table().to_pydict() == expected


def test_numeric_labels_in_a_data_frame_are_not_features(X):
    store = as_store(pd.DataFrame(X).assign(label=[0, 1, np.nan] * 4))
    assert (store.width, store.classes.tolist()) == (8, [0, 1])
    assert store.labels.tolist() == [0, 1, -1] * 4


def test_labels_stay_aligned_past_a_skipped_row():
    store = as_store([[1, 2], [3], None, [4, 5]], ["a", "b", "c", "d"], skip_invalid=True)
    assert store.column("label").to_pylist() == ["a", "d"]
    assert as_store(store, ["x", "y"]).column("label").to_pylist() == ["x", "y"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0] * 11, "12 embeddings but 11 labels"),
        ([0, "a"] * 6, "all of one type"),
        ([0.5] * 12, "fractions"),
        ([[0, 1]] * 12, "not one value per row"),
    ],
)
def test_bad_labels(X, labels, cause):
    with pytest.raises(PairmineError, match=cause):
        as_store(X, labels)


def test_labels_among_a_models_classes(X):
    store = as_store(X[:3], ["b", None, "c"])
    assert store.labels_among(np.array(["a", "b", "c"])).tolist() == [1, -1, 2]
    with pytest.raises(PairmineError, match="'c' were not among"):
        store.labels_among(np.array(["a", "b"]))


def test_choosing_a_split(table):
    store = as_store(table.append_column("Split", [["Train ", "test", "valid", None] * 3]))
    assert store.split(default="train").rows.tolist() == [0, 4, 8]
    assert store.split("val").split(default="train").rows.tolist() == [2, 6, 10]
    assert len(store.split("all").split(default="train")) == 12
    with pytest.raises(PairmineError, match="No row is in split 'extra'"):
        store.split("extra")


def test_a_named_column_takes_the_role_it_is_given(table, y):
    store = as_store(table.rename_columns(["name", "split", "embedding"]), label_column="split")
    assert store.column_names == ["name", "label"]
    assert store.column("label").to_pylist() == y
