import numpy as np
import pyarrow as pa
import pytest

import pairmine
from pairmine import PairmineError
from pairmine.eval.holdout import held_rows, hold_out


def table(X, y, **columns):
    return pa.table({"embedding": list(X.astype(np.float32)), "label": y, **columns})


def memorable(jitter, people=150):
    """Random labels, which a head can only get right by having seen the same person."""
    rng = np.random.default_rng(0)
    person = rng.permutation(np.repeat(np.arange(people), 4))
    X = rng.normal(size=(people, 256))[person] + jitter * rng.normal(size=(len(person), 256))
    return table(X, rng.integers(2, size=people)[person], person=person)


@pytest.mark.parametrize(("jitter", "column"), [(0, None), (0.1, None), (0.9, "person")])
def test_random_labels_score_by_chance(jitter, column):
    report = pairmine.run(memorable(jitter), hold_out_by=column).report
    assert report.model.overall.accuracy < 0.72 and report.plain.overall.accuracy < 0.72
    assert 110 <= report.model.overall.count <= 130
    assert ("'person'" if column else "near-copies") in " ".join(report.notes)


def test_tuning_holds_out_whole_families():
    from pairmine.eval.baselines.rows import Rows

    store = pairmine.as_store(memorable(0.1))
    sides = Rows(store, store.classes, store.labels, {}).hold_out(0.2, 0, store.labels)
    first, second = (set(side.store.column("person").to_pylist()) for side in sides)
    assert len(second) == 30 and not first & second


@pytest.mark.parametrize("seed", range(20))
def test_units_stay_whole_and_every_class_stays_in_training(seed):
    rng = np.random.default_rng(seed)
    units, labels = rng.integers(12, size=60), rng.integers(25, size=60)
    held = held_rows(labels, units, 0.3, seed)
    assert not set(units[held]) & set(units[~held])
    assert set(labels[~held]) == set(labels)


@pytest.mark.parametrize("seed", range(5))
def test_a_small_site_is_held_out_rather_than_the_main_one(seed):
    sites = np.repeat([0, 1, 2], [800, 90, 110])
    assert held_rows(np.arange(1000) % 2, sites, 0.2, seed).sum() == 200


def test_copies_across_sites_are_not_scored():
    rng, site = np.random.default_rng(0), np.arange(500) // 100
    store = pairmine.as_store(table(rng.normal(size=(500, 8)), np.arange(500) % 2, site=site))
    family = np.where(np.arange(500) % 100 == 0, 0, np.arange(500))
    train, test, notes = hold_out(store, np.unique(family, return_inverse=True)[1], "site", 0)
    assert (len(train), len(test)) == (400, 99) and "copies of training rows: 1." in notes[-1]
    assert not set(site[train.rows]) & set(site[test.rows])


def test_rows_without_a_value_are_counted():
    data = memorable(0.9).to_pydict()
    data["person"][:7] = [None] * 7
    notes = hold_out(pairmine.as_store(pa.table(data)), np.arange(600), "person", 0)[2]
    assert "no value of 'person', divided at random: 7." in notes[1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column 'site'"),
        ({"site": ["a"] * 40}, "too few values of 'site'"),
        ({"site": ["a", "b"] * 20}, "still train on every class"),
        ({"site": range(40), "split": ["train"] * 30 + ["test"] * 10}, "--split all"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(columns, message):
    data = table(np.random.default_rng(0).normal(size=(40, 16)), np.arange(40) % 2, **columns)
    with pytest.raises(PairmineError, match=message):
        pairmine.run(data, hold_out_by="site")
