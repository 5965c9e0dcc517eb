import numpy as np
import pyarrow as pa
import pytest

import pairmine
from pairmine.projection import seen

rng = np.random.default_rng(0)
X, y = rng.normal(size=(300, 128)).astype(np.float32), rng.integers(2, size=300)
SPLITS = ["train"] * 100 + ["val"] * 50 + ["test"] * 150


def table(X=X):
    return pa.table({"embedding": list(X), "label": y, "split": SPLITS})


def fitted():
    return pairmine.Debiaser(method="linear").fit(X[:100], y[:100])


def flattery(report):
    return [note for note in report.notes if "flatter" in note]


def test_training_rows_are_known_in_any_part_order_or_type():
    model = fitted()
    assert flattery(pairmine.evaluate(model, X[40::-1].astype(float), y[40::-1]))
    assert not flattery(pairmine.evaluate(model, X[100:], y[100:]))


def test_the_other_rows_are_scored_apart():
    model = fitted()
    report = pairmine.evaluate(model, table(), split="all")
    assert "100 of these 300 rows" in flattery(report)[0] and "On the 200 others" in str(report)
    assert report.unseen.overall.accuracy == pytest.approx(model.score(X[100:], y[100:]))
    assert report.model.overall.accuracy > report.unseen.overall.accuracy + 0.05


def test_a_partial_record_gives_an_estimate(monkeypatch):
    monkeypatch.setattr(seen, "MOST_HASHES", 50)
    report = pairmine.evaluate(fitted(), X, y)
    assert "about" in flattery(report)[0] and report.unseen is None


def test_run_and_compare_count_copies_in_the_test_split_and_account_for_every_row():
    leaky = table(np.concatenate([X[:290], X[:10]]))
    text = str(pairmine.run(leaky))
    assert "10 of these 150 rows" in text and text.count("were used") == 1
    assert "250 were used. Left out: 50 in the split 'val'" in text
    assert "were used" not in str(pairmine.run(leaky, val="val"))
    assert "flatter the scores: 10." in str(pairmine.compare(leaky, methods="linear"))
