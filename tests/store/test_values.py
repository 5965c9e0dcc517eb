"""One spelling for each value, what counts as missing, and where every row went."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine import PairmineError, as_store
from pairmine.store.attributes import attribute_columns
from pairmine.store.store import account

pytestmark = pytest.mark.usefixtures("here")

LETTERS = [*"abcdefghijABCDEFGHIJ"] * 2


def rows(count):
    return np.random.default_rng(0).normal(size=(count, 4))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["cat", "Cat", "cat ", "cat", "DOG", " "], ["cat"] * 4 + ["DOG", None]),
        (["caf\xe9", "caf\xe9", "cafe\u0301", "a b", "a\xa0 b"], ["caf\xe9"] * 3 + ["a b"] * 2),
        (["0", "0.0", "1", "NA", "nan", "-1"], ["0", "0", "1", None, None, None]),
        (["NA", "None", "EU", "#N/A"], ["NA", "None", "EU", None]),
        (["007", "7", "1.1", "1.10"], ["007", "7", "1.1", "1.10"]),
        ([0, 1, 2, -1], [0, 1, 2, None]),
        ([0.0, 1.0, -1.0, np.nan], [0, 1, None, None]),
        ([-1, 1, 1], [-1, 1, 1]),
        ([-2, -1, 0, 1], [-2, -1, 0, 1]),
        (["M", "m", "M", "F"], ["M", "M", "M", "F"]),
        (LETTERS, LETTERS),
    ],
)
def test_labels_and_groups_follow_one_rule_by_every_route(typed, meant):
    X = rows(len(typed))
    table = pa.table({"embedding": list(X), "label": typed, "site": typed})
    pq.write_table(table, "a.parquet")
    imported = pairmine.import_data("a.parquet", "store")
    for store in (as_store(X, typed), as_store(table), pairmine.open("a.parquet"), imported):
        assert store.column("label").to_pylist() == meant
        assert store.classes.tolist() == sorted({*meant} - {None})
    for groups in ("site", {"site": typed}):
        assert attribute_columns(groups, imported, imported)["site"].to_pylist() == meant


def test_merges_and_marks_are_reported(caplog):
    as_store(rows(3), ["cat", "Cat", "dog"])
    as_store(rows(4), [0, 1, -1, -1])
    assert "one value each: ['cat', 'Cat']" in caplog.text
    assert "2 rows hold -1" in caplog.text


def test_labels_meet_a_models_classes_in_any_spelling():
    assert as_store(rows(2), ["DOG ", "Cat"]).labels_among(np.array(["cat", "dog"])).tolist() == [
        1,
        0,
    ]
    assert as_store(rows(2), [1, 0]).labels_among(np.array(["0", "1"])).tolist() == [1, 0]
    assert as_store(rows(2), ["a", "b"]).labels_among(np.array(["a", "A", "b"])).tolist() == [0, 2]


def test_every_row_is_accounted_for():
    splits = ["train"] * 4 + ["Training", "TRAIN ", "trian", "", None, "test", "Testing", "valid"]
    X, labels = rows(12), ["a", "b", None, *"ababababa"]
    X[0] = 0
    table = pa.table({"embedding": list(X), "label": labels, "split": splits})
    pq.write_table(table, "a.parquet")
    store = pairmine.open("a.parquet", skip_invalid=True)
    train, test = store.split("train").labelled(), store.split("test")
    assert (train.rows.tolist(), test.rows.tolist()) == ([1, 3, 4, 5], [9, 10])
    assert account(train, test) == [
        "Of 12 rows, 6 were used. Left out: 1 invalid, 1 in the split 'trian', "
        "1 in the split 'valid', 2 in no split, 1 without a label."
    ]
    assert "Of 12 rows, 4 were used" in str(pairmine.mine_pairs("a.parquet", skip_invalid=True))
    assert account(as_store(X[1:], labels[1:])) == []


def test_splits_that_only_resemble_each_other_stay_apart():
    splits = ["dev", "validation", "test_id", "test_ood", "train_sft"]
    store = as_store(pa.table({"embedding": list(rows(5)), "split": splits}))
    found = [store.split(name).rows.tolist() for name in ("dev", "val", "test_id", "train")]
    assert found == [[0], [1], [2], [4]]
    with pytest.raises(PairmineError, match="'test_id', 'test_ood'"):
        store.split("test")


@pytest.mark.parametrize("form", [float, str])
def test_a_continuous_attribute_is_cut_alike_in_every_split(form):
    ages = np.random.default_rng(0).permutation(100) + 0.5
    store = as_store(rows(101))
    groups = {"age": [*map(form, ages), form("nan")]}
    bins = attribute_columns(groups, store, store)["age"].to_pylist()
    assert [name[:2] for name in bins[:100]] == [f"Q{int(age // 25) + 1}" for age in ages]
    assert (bins[100], bins[ages.argmin()]) == (None, "Q1: 0.5 to 24.5")
    assert attribute_columns(groups, store, store.select(slice(9)))["age"].to_pylist() == bins[:9]


@pytest.mark.parametrize("values", [np.arange(200) % 70, [f"p{k}" for k in range(200)]])
def test_groups_of_a_few_rows_each_are_refused(values):
    store = as_store(rows(200))
    with pytest.raises(PairmineError, match="too small to score"):
        attribute_columns({"who": values}, store, store)
