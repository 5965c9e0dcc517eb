"""What is saved comes back unchanged, for any shape, type and labels."""

import tempfile
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

import pairmine
from pairmine import Debiaser, Pairs

SEEDS = st.integers(0, 2**16)
# Letters of any script, since spellings of a blank or a number are merged on reading.
NAMES = st.text(st.characters(categories=["Lo"]), min_size=1, max_size=4)
CLASSES = st.one_of(
    st.lists(st.integers(0, 2**62), min_size=2, max_size=5, unique=True),
    st.lists(NAMES, min_size=2, max_size=5).map(lambda n: [f"{s}_{k}" for k, s in enumerate(n)]),
    st.just([False, True]),
)


@st.composite
def data_sets(draw):
    """Rows, their labels, and ids."""
    rows, width, classes = draw(st.integers(10, 60)), draw(st.integers(2, 40)), draw(CLASSES)
    X = np.random.default_rng(draw(SEEDS)).normal(size=(rows, width)) + 3
    X = X.astype(draw(st.sampled_from([np.float16, np.float32, np.float64])))
    ids = [f"{draw(NAMES)}/{row}" for row in range(rows)] if draw(st.booleans()) else range(rows)
    return X, np.resize(classes, rows), list(ids)


def as_table(X, y, ids):
    return pa.table({"id": ids, "label": y, "embedding": list(X)})


@given(data_sets(), st.integers(1, 9), st.integers(1000, 8000))
def test_a_store_however_it_is_sharded_and_appended(data, cut, shard_bytes):
    X, y, ids = data
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("pairmine.store.shards.write.SHARD_BYTES", shard_bytes),
        patch("pairmine.store.batches.PIECE_BYTES", 500),
    ):
        for part in (as_table(*data)[:cut], as_table(*data)[cut:]):
            pq.write_table(part, f"{folder}/part.parquet")
            pairmine.import_data(f"{folder}/part.parquet", f"{folder}/store", append=True)
        store = pairmine.open(f"{folder}/store")
        np.testing.assert_array_equal(store.to_numpy(), X, strict=True)
        assert (store.ids.to_pylist(), store.column("label").to_pylist()) == (ids, y.tolist())
        assert store.fingerprint == pairmine.as_store(X, y).fingerprint
        assert pairmine.info(f"{folder}/store", verify=True)["verified"]


@given(data_sets(), st.sampled_from([{}, {"neighbors": 2}, {"push_above": 0.999}]))
def test_a_pair_set(data, selection):
    pairs = pairmine.mine_pairs(as_table(*data), **selection)
    with tempfile.TemporaryDirectory() as folder:
        pairs.save(f"{folder}/pairs")
        loaded = Pairs.load(f"{folder}/pairs")
    assert (loaded.push, loaded.pull, loaded.info) == (pairs.push, pairs.pull, pairs.info)


@settings(max_examples=15)
@given(data_sets(), st.sampled_from(["auto", "paper", "linear"]), SEEDS)
def test_a_model(data, method, seed):
    X, y, _ = data
    model = Debiaser(method, steps=5, learning_rate=0.05, random_state=seed).fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model")
        loaded = Debiaser.load(f"{folder}/model")
    for call in ("transform", "predict", "predict_proba"):
        ours, theirs = (getattr(each, call)(X) for each in (model, loaded))
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert (loaded.get_params(), loaded.info_) == (model.get_params(), model.info_)
    assert (loaded.label_errors_, loaded.conflicts_) == (model.label_errors_, model.conflicts_)
