"""`transform` to each kind of output."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine import PairmineError


@pytest.fixture
def model(here, table, X, y, monkeypatch):
    monkeypatch.setattr("pairmine.store.vectors.BATCH_VALUES", 40)
    Path("data").mkdir()
    pq.write_table(table, "data/a.parquet")
    return pairmine.Debiaser(method="linear").fit(X, y)


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def test_each_output_is_read_by_its_own_library(model, table, X):
    for name in ("store", "z.parquet", "z.npy"):
        assert pairmine.transform(model, "data", name) == Path(name)
    parquet, store = pq.read_table("z.parquet"), pairmine.open("store")
    for rows in (np.load("z.npy"), parquet["embedding"].to_pylist(), store.to_numpy()):
        np.testing.assert_allclose(rows, unit(X), atol=1e-6)
    assert parquet.drop_columns("embedding") == store.table() == table.drop_columns("embedding")


def test_rows_stay_traceable_past_a_skipped_one(model, X, caplog):
    X[1] = 0
    part = pairmine.store.as_store(X.astype(np.float16), skip_invalid=True)
    written = pairmine.open(pairmine.transform(model, part, "z.parquet"))
    assert (written.ids.to_pylist(), written.vectors.dtype) == ([0, *range(2, 12)], np.float16)
    assert np.load(pairmine.transform(model, part, "z.npy")).shape == (11, 8)
    assert "z.npy lacks the rows" in caplog.text


@pytest.mark.parametrize(
    ("data", "output", "cause"),
    [
        ("data/a.parquet", "data/a.parquet", "is an input"),
        ("data", "data/a.parquet", "is an input"),
        ("data", "data/z.parquet", "part of the data"),
        ("data", "z.csv", "Cannot write .csv"),
    ],
)
def test_outputs_that_would_do_harm(model, table, data, output, cause):
    with pytest.raises(PairmineError, match=cause):
        pairmine.transform(model, data, output, overwrite=True)
    assert pq.read_table("data").to_pydict() == table.to_pydict()
