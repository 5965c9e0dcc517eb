from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from planted import with_shortcut
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from pairmine import Debiaser, PairmineError, as_store, evaluate, mine_pairs
from pairmine.projection import seen

X, y, attribute = with_shortcut(900)
BALANCED = with_shortcut(1200, conflicting=0.5, seed=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [Debiaser(), Debiaser("paper", steps=3), Debiaser("linear")])
def test_passes_scikit_learns_checks(model):
    failed = [r for r in check_estimator(model, on_fail=None) if r["status"] == "failed"]
    assert [(r["check_name"], r["exception"]) for r in failed] == []


def test_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(Debiaser(steps=5), LogisticRegression())
    search = GridSearchCV(pipeline, {"debiaser__method": ["linear", "paper"]}, cv=2).fit(X, y)
    assert search.score(X, y) > 0.9


def test_the_papers_method_weakens_a_planted_shortcut():
    model = Debiaser("paper", steps=300, learning_rate=1e-3).fit(X, y)
    report = evaluate(model, *BALANCED[:2], groups=BALANCED[2])
    assert report.model.worst_group.accuracy > report.plain.worst_group.accuracy + 0.1


def test_given_settings_are_used():
    options = {"push_pairs": 70, "push_to": 0.4, "pull_to": 0.95, "steps": 2, "C": 7.0}
    assert options.items() <= Debiaser("paper", **options).fit(X, y).info_["chosen"].items()


@pytest.mark.parametrize(
    "names", [np.array(["NA", "007"]), np.array([-1, 5]), np.array([False, True])]
)
@pytest.mark.parametrize("method", ["auto", "linear"])
def test_saving_and_loading(tmp_path, names, method):
    model = Debiaser(method, steps=5, push_pairs=np.int64(200)).fit(X, names[y])
    model.save(tmp_path / "model")
    loaded = Debiaser.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params() and loaded.info_ == model.info_
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.predict(X).dtype == names.dtype and (loaded.predict(X) == names[y]).mean() > 0.8
    assert loaded.conflicts_.equals(model.conflicts_)
    with pytest.raises(PairmineError, match="exists already"):
        model.save(tmp_path / "model")


def test_transform_is_the_normalised_map():
    model = Debiaser("paper", steps=5, learning_rate=0.01).fit(X, y)
    expected = X @ model.W_.T
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-6)


def test_every_kind_of_input_gives_one_model():
    frame = pd.DataFrame({"embedding": list(X), "label": y})
    inputs = [
        (torch.from_numpy(X), torch.from_numpy(y)),
        (pa.array(list(X)), list(y)),
        (frame,),
        (as_store(X, y),),
    ]
    expected = Debiaser(steps=5).fit(X, y).predict_proba(X)
    for given in inputs:
        np.testing.assert_allclose(Debiaser(steps=5).fit(*given).predict_proba(given[0]), expected)


def test_held_out_rows_do_not_reach_training():
    split = np.where(np.arange(900) < 600, "train", "test")
    model = Debiaser(steps=5).fit(pa.table({"embedding": list(X), "label": y, "split": split}))
    np.testing.assert_array_equal(
        model.predict_proba(X), Debiaser(steps=5).fit(X[:600], y[:600]).predict_proba(X)
    )


def test_pairs_mined_beforehand_give_the_same_model():
    given = Debiaser("paper", steps=5).fit(X, y, pairs=mine_pairs(X, y))
    np.testing.assert_array_equal(given.W_, Debiaser("paper", steps=5).fit(X, y).W_)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_no_pairs_names_the_highest_cosine(method):
    with pytest.raises(PairmineError, match=r"highest cosine seen is 0\.0000.*--push-above"):
        Debiaser(method, push_above=0.9).fit(np.eye(4), [0, 0, 1, 1])


@pytest.mark.parametrize("value", [0, np.nan, "1"])
def test_a_bad_number_is_named(value):
    with pytest.raises(PairmineError, match="C must be a number above 0"):
        Debiaser(C=value).fit(X, y)


def test_a_class_of_one_row_keeps_the_loss_finite():
    model = Debiaser("paper", steps=20).fit(X[:11], [0] * 5 + [1] * 5 + [2])
    assert np.isfinite(model.W_).all() and np.isfinite(model.predict_proba(X)).all()


def test_a_zero_row_is_refused():
    model, broken = Debiaser("linear").fit(X, y), X.copy()
    broken[3] = 0
    for call in (lambda: model.predict(broken), lambda: model.fit(broken, y)):
        with pytest.raises(PairmineError, match="row 3 is all zeros"):
            call()


def test_embeddings_from_another_encoder_are_refused():
    def made_by(name, weights):
        return replace(as_store(X, y), encoder={"model": name, "weights": weights})

    model = Debiaser("linear").fit(made_by("clip", "aa"))
    assert (model.predict(made_by("a copy of clip", "aa")) == y).mean() > 0.9
    with pytest.raises(PairmineError, match=r"from clip, but these come from siglip"):
        model.predict(made_by("siglip", "bb"))


@pytest.mark.parametrize("method", ["auto", "paper", "linear"])
def test_a_validation_set_chooses_and_is_declared(method):
    def worst(model):
        return evaluate(model, *BALANCED[:2], groups=BALANCED[2]).model.worst_group.accuracy

    blind = Debiaser(method, steps=10).fit(X, y)
    tuned = Debiaser(method, steps=10).fit(
        X, y, val=BALANCED[:2], val_groups={"place": BALANCED[2]}
    )
    assert worst(tuned) > worst(blind)
    assert "only the training rows" in blind.explain()
    assert "1,200 validation rows" in tuned.explain() and "'place'" in tuned.explain()


def test_validating_on_the_training_rows_is_refused():
    with pytest.raises(PairmineError, match="overlap"):
        Debiaser("linear").fit(X, y, val=(X, y))


def test_training_rows_are_known_in_any_order_and_precision(tmp_path):
    rows = X.astype(np.float16)
    rows[:, 0] = -0.0
    Debiaser("linear").fit(rows[:600], y[:600]).save(tmp_path / "model")
    order = np.random.default_rng(0).permutation(900)[:400]
    store = as_store(rows[order].astype(np.float64) + 0.0)
    model = Debiaser.load(tmp_path / "model").model_
    found = model.trained_on(store)
    assert found.is_exact and found.count == (order < 600).sum()
    np.testing.assert_array_equal(found.places, np.flatnonzero(order < 600))
    assert model.trained_on(store.select(order >= 600)).count == 0


def test_a_full_record_of_training_rows_gives_an_estimate(monkeypatch):
    monkeypatch.setattr(seen, "MOST_HASHES", 200)
    model = Debiaser("linear").fit(X[:600], y[:600]).model_
    found = model.trained_on(as_store(X[300:]))
    assert len(model.seen) == 200 and not found.is_exact
    assert found.count == pytest.approx(300, abs=60) and found.places.max() < 300
    assert model.trained_on(as_store(X[:100])).count == 100
