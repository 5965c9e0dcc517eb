import numpy as np
import pytest

import pairmine
from pairmine.mining import families as module
from pairmine.mining.families import families
from pairmine.store import Vectors


def found(X, labels=None):
    return families(Vectors([X]), np.zeros(len(X), int) if labels is None else labels)


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def copied(jitter, offset=0.0, originals=400):
    rng = np.random.default_rng(0)
    origin = rng.permutation(np.repeat(np.arange(originals), rng.integers(1, 7, originals)))
    X = rng.normal(size=(originals, 64))[origin] + offset
    return (X + jitter * rng.normal(size=X.shape)).astype(np.float32), origin


@pytest.fixture
def in_buckets(monkeypatch):
    monkeypatch.setattr(module, "WHOLE_ROWS", 256)
    monkeypatch.setattr(module, "FEWEST_BUCKET_ROWS", 200)


@pytest.mark.parametrize("offset", [0, 50])
@pytest.mark.parametrize("jitter", [0, 1e-6, 0.01, 0.25])
def test_copies_are_found_at_any_jitter_and_offset(jitter, offset):
    X, origin = copied(jitter, offset)
    assert same_partition(found(X), origin)


def test_buckets_find_the_same_families_in_any_order(in_buckets):
    X, origin = copied(0.05)
    order = np.random.default_rng(1).permutation(len(X))
    assert same_partition(found(X), origin)
    assert (found(X[order]) == found(X)[order]).all()


def test_a_crowd_of_copies_is_one_family():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 32))
    X[:300] = X[0] + 0.02 * rng.normal(size=(300, 32))
    assert same_partition(found(X), np.maximum(np.arange(1000), 299))


def test_tight_classes_are_no_families():
    rng, labels = np.random.default_rng(0), np.arange(200) % 20
    X = rng.normal(size=(20, 64))[labels] + 0.05 * rng.normal(size=(200, 64))
    assert len(set(found(X, labels))) == 200


def test_dense_neighbours_do_not_chain():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    assert np.bincount(found(X)).max() < 20


def test_real_embeddings_have_few_families():
    shoes = pairmine.open(f"{pairmine.__path__[0]}/sample/shoes.parquet")
    assert len(set(families(shoes.vectors, shoes.labels))) > 0.995 * len(shoes)


@pytest.mark.parametrize("rows", [1, 2, 500])
def test_rows_that_are_all_equal(rows):
    assert not found(np.ones((rows, 4))).any()


def test_rows_that_differ_only_in_length_end_the_cutting(in_buckets):
    assert len(found(np.arange(1.0, 1001)[:, None] * np.eye(4)[0])) == 1000
