import numpy as np
import pytest
from planted import clustered, with_shortcut

from pairmine import Debiaser, evaluate
from pairmine.projection import sample


def scores(model, **shape):
    values = shape.get("values") or shape.get("classes", 2)
    X, y, attribute = with_shortcut(4000, conflicting=1 - 1 / values, seed=9, **shape)
    report = evaluate(model, X, y, groups=attribute)
    return report.model.worst_group.accuracy, report.plain.worst_group.accuracy


def flip(y, share, classes=2):
    wrong = np.random.default_rng(5).random(len(y)) < share
    return (y + wrong) % classes, wrong


@pytest.mark.parametrize("shape", [{}, {"classes": 4}, {"classes": 6, "values": 2}])
def test_finds_the_conflicting_rows_and_removes_the_shortcut(shape):
    X, y, attribute = with_shortcut(3000, **shape)
    model = Debiaser().fit(X, y)
    ours, plain = scores(model, **shape)
    assert ours > plain + 0.15
    found = set(model.conflicts_["row"].to_pylist())
    true = set(np.flatnonzero(attribute != y % (attribute.max() + 1)))
    assert len(found & true) > 0.95 * len(found | true)
    assert "Found a shortcut" in model.explain()


def test_w_alone_hides_the_attribute():
    X, y, _ = with_shortcut(3000)
    test, labels, attribute = with_shortcut(2000, conflicting=0.5, seed=9)
    z = Debiaser().fit(X, y).transform(test)

    def gap(by):
        return np.linalg.norm(z[by == 0].mean(axis=0) - z[by == 1].mean(axis=0))

    assert gap(attribute) < gap(labels) / 3


def test_wrong_labels_do_not_undo_the_gain():
    X, y, _ = with_shortcut(3000)
    ours, plain = scores(Debiaser().fit(X, flip(y, 0.03)[0]))
    assert ours > max(0.8, plain + 0.2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("wrong", [0, 0.04])
def test_without_a_shortcut_it_is_the_plain_head(seed, wrong):
    X, y, _ = with_shortcut(1500, conflicting=0.5, seed=seed)
    X[(y == 0) & (np.arange(1500) % 12 == 0)] += 1  # a sub-type of one class
    y = flip(y, wrong)[0]
    model = Debiaser().fit(X, y)
    assert "no sign of a shortcut" in model.explain()
    np.testing.assert_array_equal(
        model.predict_proba(X), Debiaser("linear").fit(X, y).predict_proba(X)
    )


def test_near_identical_rows_are_listed_and_do_not_steer_w():
    X, y, _ = with_shortcut(2000)
    clean = Debiaser().fit(X, y)
    dirty = Debiaser().fit(np.concatenate([X, X[:150] + 1e-3]), np.concatenate([y, 1 - y[:150]]))
    assert len(clean.label_errors_) == 0
    assert dirty.label_errors_["i"].to_pylist() == list(range(150))
    assert dirty.label_errors_["j"].to_pylist() == list(range(2000, 2150))
    assert np.linalg.norm(dirty.W_ - clean.W_, 2) < 0.05


def test_caps_are_reported_and_still_work(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 1500)
    model = Debiaser().fit(*with_shortcut(4000)[:2])
    ours, plain = scores(model)
    assert "1,500 sampled rows" in model.explain() and ours > plain + 0.1
    assert "32 of 40 classes" in Debiaser().fit(*clustered(2400, 32, classes=40)).explain()
