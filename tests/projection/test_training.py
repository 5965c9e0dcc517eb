import numpy as np
import pytest
import torch
from planted import clustered
from sklearn.linear_model import LogisticRegression

from pairmine.mining.edges import Edges
from pairmine.projection import head
from pairmine.projection.trainer import Training, pair_loss, project, train_map
from pairmine.store import Vectors

CPU = torch.device("cpu")


def edges(*pairs):
    i, j = np.array(pairs, np.int32).T
    return Edges(i, j, np.zeros(len(i), np.float32))


def test_the_loss_is_the_sum_of_two_mean_hinges():
    cosines, is_push = (
        torch.tensor([0.9, 0.2, 0.5, 0.4, 0.95]),
        torch.tensor([1, 1, 1, 0, 0]).bool(),
    )
    assert pair_loss(cosines, is_push, 0.3, 0.9) == pytest.approx((0.6 + 0.2) / 3 + 0.5 / 2)
    assert pair_loss(cosines[:3], is_push[:3], 0.3, 0.9) == pytest.approx(0.8 / 3)


def test_pairs_reach_their_margins_and_no_other_row_is_read():
    X = clustered(10, width=16)[0]
    X[1], X[4:] = X[0] + 0.2 * X[1], np.nan
    training = Training(0.2, 0.97, steps=300, learning_rate=0.01)
    W = train_map(Vectors([X]), edges((0, 1)), edges((2, 3)), training, 0, CPU)
    z = project(Vectors([X[:4]]).unit(), W)
    assert z[0] @ z[1] < 0.21 and z[2] @ z[3] > 0.96


def test_a_basis_confines_the_change():
    X, basis = clustered(10, width=16)[0], torch.eye(16)[:, :3]
    training = Training(0.0, 1.0, steps=20, learning_rate=0.05)
    change = train_map(
        Vectors([X]), edges((0, 1)), edges((2, 3)), training, 0, CPU, basis
    ) - torch.eye(16)
    assert change[:3, :3].abs().max() > 0.1
    assert not change[3:].any() and not change[:, 3:].any()


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("C", [1, 100])
def test_the_head_equals_scikit_learns(classes, C):
    X, y = clustered(600, classes=classes)
    y[:200] = 0
    unit = Vectors([X]).unit()
    ours = head.fit_head(Vectors([X]), y, head.balanced(y), None, C).logits(unit).softmax(dim=1)
    theirs = LogisticRegression(C=C, class_weight="balanced", tol=1e-8, max_iter=2000)
    expected = theirs.fit(unit.double().numpy(), y).predict_proba(unit.numpy())
    np.testing.assert_allclose(ours, expected, atol=3e-3)


def test_a_sampled_head_keeps_a_rare_class(monkeypatch):
    rng, y = np.random.default_rng(0), (np.arange(20_000) < 40).astype(int)
    vectors = Vectors([rng.normal(size=(20_000, 8)) + 3 * np.eye(8)[y]])
    whole = head.fit_head(vectors, y, head.balanced(y), None, 1).logits(vectors.unit())
    monkeypatch.setattr(head, "HEAD_VALUES", 8 * 2000)
    sampled = head.fit_head(vectors, y, head.balanced(y), None, 1).logits(vectors.unit())
    assert not torch.equal(whole, sampled)
    assert (whole.argmax(dim=1) == sampled.argmax(dim=1)).float().mean() > 0.99
