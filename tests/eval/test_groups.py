import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from planted import with_shortcut
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from pairmine import Debiaser, PairmineError, evaluate

X, y, attribute = with_shortcut(600, conflicting=0.3, strength=2)
MODEL = Debiaser("linear").fit(*with_shortcut(400, strength=2, seed=1)[:2])


def test_scores_equal_a_pandas_groupby():
    groups = pd.DataFrame({"a": attribute, "b": np.array(list("xyz"))[np.arange(600) % 3]})
    scores = evaluate(MODEL, X, y, groups=groups).model
    frame = groups.assign(y=y, right=MODEL.predict(X) == y)
    joint = frame.groupby(["y", "a", "b"])["right"]
    assert scores.overall.accuracy == pytest.approx(frame["right"].mean())
    assert [cell.accuracy for cell in scores.groups] == pytest.approx(joint.mean().tolist())
    assert [cell.count for cell in scores.groups] == joint.size().tolist()
    assert scores.mean_group.accuracy == pytest.approx(joint.mean().mean())
    assert tuple(scores.worst_group.group.values()) == joint.mean().idxmin()
    for name in "ab":
        worst = frame.groupby(["y", name])["right"].mean().min()
        assert scores.worst_by_attribute[name].accuracy == pytest.approx(worst)


def test_intervals_are_wilsons():
    for cell in evaluate(MODEL, X, y, groups=attribute).model.groups:
        interval = binomtest(round(cell.accuracy * cell.count), cell.count).proportion_ci(
            method="wilson"
        )
        assert (cell.low, cell.high) == pytest.approx(tuple(interval), abs=1e-6)


def test_without_groups_the_worst_is_a_class():
    report = evaluate(MODEL, X, y)
    expected = min((MODEL.predict(X)[y == k] == k).mean() for k in (0, 1))
    assert report.model.worst_group.accuracy == pytest.approx(expected)
    assert "worst class" in str(report) and "plain head" in str(report)


def test_small_empty_and_missing_groups():
    labels = [0] * 50 + [1] * 51 + [0, 1]
    report = evaluate(MODEL, X[:103], labels, groups={"place": ["u"] * 100 + ["v", None, None]})
    cells = {tuple(cell.group.values()): cell for cell in report.model.groups}
    assert {key: cell.count for key, cell in cells.items()} == {
        (0, "u"): 50,
        (1, "u"): 50,
        (1, "v"): 1,
        (0, "v"): 0,
    }
    assert cells[0, "v"].accuracy is None and "undefined" in str(report)
    assert (report.model.ungrouped_rows, report.model.overall.count) == (2, 103)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["model"]["empty_groups"] == 1


def test_only_the_test_split_is_scored():
    split = np.where(np.arange(600) < 200, "test", "train")
    table = pa.table({"embedding": list(X), "label": y, "split": split, "place": attribute})
    expected = evaluate(MODEL, X[:200], y[:200], groups={"place": attribute[:200]}).model
    assert evaluate(MODEL, table, groups="place").model == expected
    assert evaluate(MODEL, table, groups={"place": attribute}).model == expected


def test_scoring_the_training_rows_says_so():
    assert "fitted on" in str(evaluate(Debiaser("linear").fit(X, y), X, y))


def test_any_classifier_can_be_scored():
    other = LogisticRegression().fit(X, y)
    assert evaluate(other, X, y).model.overall.accuracy == pytest.approx(other.score(X, y))


def test_scoring_a_saved_model_loads_no_training_library(tmp_path):
    MODEL.save(tmp_path / "model")
    pq.write_table(pa.table({"embedding": list(X), "label": y}), tmp_path / "rows.parquet")
    script = (
        "import sys, pairmine; print(pairmine.evaluate(*sys.argv[1:]).model.overall.accuracy, "
        "*{'sklearn', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    line = [sys.executable, "-c", script, tmp_path / "model", tmp_path / "rows.parquet"]
    accuracy, *loaded = subprocess.check_output(line, text=True).split()
    assert float(accuracy) == pytest.approx(MODEL.score(X, y)) and not loaded


def test_mistakes_are_named():
    with pytest.raises(PairmineError, match="Debiaser is not a fitted classifier"):
        evaluate(Debiaser(), X, y)
    with pytest.raises(PairmineError, match="labels 2 were not among"):
        evaluate(MODEL, X, y + 1)
    with pytest.raises(PairmineError, match="600 rows to score but 599"):
        evaluate(MODEL, X, y, groups=attribute[1:])
