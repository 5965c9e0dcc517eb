import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


def test_run_and_compare_count_copies_in_the_test_split():
    leaky = table(np.concatenate([X[:290], X[:10]]))
    assert "10 of these 150 rows" in str(pairmine.run(leaky))
    assert "flatter the scores: 10." in str(pairmine.compare(leaky, methods="linear"))


def test_every_job_accounts_for_every_row(tmp_path, caplog):
    text = str(pairmine.run(table()))
    assert "250 were used. Left out: 50 in the split 'val'" in text and text.count("were used") == 1
    assert "were used" not in str(pairmine.run(table(), val="val"))
    assert "300 rows, 150 were used" in str(pairmine.evaluate(fitted(), table()))
    spare = table().set_column(2, "split", [["spare"] * 5 + SPLITS[5:]])
    assert "Left out: 5 in the split 'spare'" in str(pairmine.compare(spare, methods="linear"))
    for job in (pairmine.predict, pairmine.transform):
        caplog.clear()
        job(fitted(), table(), tmp_path / f"{job.__name__}.parquet", split="val")
        assert "300 rows, 50 were used" in caplog.text


def test_predictions_never_replace_the_file_behind_an_open_store(tmp_path):
    pq.write_table(table(), file := tmp_path / "data.parquet")
    store = pairmine.open(file)
    pairmine.predict(fitted(), store, tmp_path / "other.parquet")
    (tmp_path / "other.parquet").replace(file)  # now of a kind that --overwrite may replace
    with pytest.raises(pairmine.PairmineError, match="which is an input"):
        pairmine.predict(fitted(), store, file, overwrite=True)
