import numpy as np
import pytest
import torch
from planted import clustered
from sklearn.linear_model import LogisticRegression

from pairmine.mining.edges import Edges
from pairmine.projection import head, logistic
from pairmine.projection.adam import Adam
from pairmine.projection.fitted import Classifier, Projection
from pairmine.projection.trainer import Training, pair_loss, train_map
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
    project = train_map(Vectors([X]), edges((0, 1)), edges((2, 3)), training, 0, CPU)
    z = project(Vectors([X[:4]]).unit())
    assert z[0] @ z[1] < 0.21 and z[2] @ z[3] > 0.96


def test_a_basis_confines_the_change():
    X, basis = clustered(10, width=16)[0], torch.eye(16)[:, :3]
    training = Training(0.0, 1.0, steps=20, learning_rate=0.05)
    change = train_map(
        Vectors([X]), edges((0, 1)), edges((2, 3)), training, 0, CPU, basis
    ).W - torch.eye(16)
    assert change[:3, :3].abs().max() > 0.1
    assert not change[3:].any() and not change[:, 3:].any()


def test_adam_takes_torchs_steps():
    x = torch.from_numpy(clustered(20, width=6)[0])
    ours, theirs = torch.ones(3, 6), torch.ones(3, 6, requires_grad=True)
    stepper, reference = Adam([ours], 0.1), torch.optim.Adam([theirs], 0.05, weight_decay=0.1)
    for _ in range(20):
        stepper.descend((x @ ours.T).sin().sum(), 0.05)
        reference.zero_grad()
        (x @ theirs.T).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("rank", [0, 1, 5, 12, 13, 48])
@pytest.mark.parametrize("size", [1e-4, 1])
def test_a_change_of_any_rank_is_applied_in_full(rank, size):
    rng, X = np.random.default_rng(0), clustered(30, width=48)[0]
    W = np.eye(48) + size * rng.normal(size=(48, rank)) @ rng.normal(size=(rank, 48)) / 48
    expected = X @ W.T / np.linalg.norm(X @ W.T, axis=1, keepdims=True)
    z = Projection(torch.from_numpy(W).float())(Vectors([X]).unit())
    np.testing.assert_allclose(z, expected, atol=1e-6)


@pytest.mark.parametrize("rank", [2, 16])
def test_a_projection_works_alone_on_arrays_and_tensors(rank):
    rng = np.random.default_rng(0)
    W = np.eye(16) + rng.normal(size=(16, rank)) @ rng.normal(size=(rank, 16)) / 16
    X, project = rng.normal(size=(3, 5, 16)), Projection(torch.from_numpy(W).float())
    expected = X @ W.T / np.linalg.norm(X @ W.T, axis=-1, keepdims=True)
    np.testing.assert_allclose(project(X), expected, atol=1e-6)
    np.testing.assert_allclose(project(X[::-1, 0]), expected[::-1, 0], atol=1e-6)
    np.testing.assert_allclose(project(X[0, 0].astype(np.float16)), expected[0, 0], atol=2e-3)
    assert torch.autograd.gradcheck(project, torch.tensor(X[0], requires_grad=True))
    with pytest.raises(ValueError, match="16 values, but these have 15"):
        project(X[..., :15])


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("C", [1, 100])
def test_the_head_equals_scikit_learns(classes, C):
    X, y = clustered(600, classes=classes)
    y[:200] = 0
    unit = Vectors([X]).unit()
    ours = (
        head.fit_head(Vectors([X]), y, head.balanced(y), Projection(), C)
        .logits(unit)
        .softmax(dim=1)
    )
    theirs = LogisticRegression(C=C, class_weight="balanced", tol=1e-8, max_iter=2000)
    expected = theirs.fit(unit.double().numpy(), y).predict_proba(unit.numpy())
    np.testing.assert_allclose(ours, expected, atol=3e-3)


@pytest.mark.parametrize("C", [1, 100])
def test_a_head_of_many_classes_nearly_equals_scikit_learns(C):
    X, y = clustered(3000, classes=60, clusters=60)
    unit = Vectors([X]).unit()
    ours = (
        head.fit_head(Vectors([X]), y, head.balanced(y), Projection(), C)
        .logits(unit)
        .softmax(dim=1)
    )
    theirs = LogisticRegression(C=C, class_weight="balanced", tol=1e-6, max_iter=2000)
    expected = theirs.fit(unit.double().numpy(), y).predict_proba(unit.numpy())
    assert (ours.numpy().argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.98
    assert np.abs(ours.numpy() - expected).sum(axis=1).mean() / 2 < 0.02


def test_a_sampled_head_keeps_a_rare_class(monkeypatch):
    rng, y = np.random.default_rng(0), (np.arange(20_000) < 40).astype(int)
    vectors = Vectors([rng.normal(size=(20_000, 8)) + 3 * np.eye(8)[y]])
    whole = head.fit_head(vectors, y, head.balanced(y), Projection(), 1).logits(vectors.unit())
    monkeypatch.setattr(head, "HEAD_VALUES", 8 * 2000)
    sampled = head.fit_head(vectors, y, head.balanced(y), Projection(), 1).logits(vectors.unit())
    assert not torch.equal(whole, sampled)
    assert (whole.argmax(dim=1) == sampled.argmax(dim=1)).float().mean() > 0.99


@pytest.mark.parametrize(("classes", "work"), [(3, 1 << 38), (40, 1 << 38), (40, 0)])
def test_the_head_does_not_depend_on_the_order_of_the_rows(monkeypatch, classes, work):
    monkeypatch.setattr(head, "HEAD_VALUES", 64 * 1000)
    monkeypatch.setattr(logistic, "MOST_WORK", work)
    X, y = clustered(3000, classes=classes)
    X[:500] = X[0]
    first, second = (
        head.fit_head(Vectors([X[order]]), y[order], head.balanced(y[order]), Projection(), 100)
        for order in (np.arange(3000), np.random.default_rng(0).permutation(3000))
    )
    torch.testing.assert_close(first.weight, second.weight, atol=1e-3, rtol=1e-3)
    assert first.notes


@pytest.mark.parametrize("lengths", [False, True])
def test_the_closed_form_is_near_the_best_rule_and_honours_weights(monkeypatch, lengths):
    monkeypatch.setattr(logistic, "MOST_WORK", 0)
    monkeypatch.setattr(head, "SPREAD_ROWS", 2000)
    rng, spread = np.random.default_rng(0), np.geomspace(4, 0.4, 32)
    means, y = 0.5 * rng.normal(size=(100, 32)), rng.integers(100, size=30_000)
    X = means[y] + spread * rng.normal(size=(30_000, 32))
    X = np.column_stack([X, np.full(30_000, 100)]).astype(np.float32)
    test, truth = X[25_000:], y[25_000:]
    best = (((test[:, None, :32] - means) / spread) ** 2).sum(axis=2).argmin(axis=1)
    y, is_trusted = y[:25_000].copy(), np.arange(25_000) >= 10_000
    y[~is_trusted] = (y[~is_trusted] + 1) % 100
    weights = head.balanced(y, is_trusted.astype(float))
    fitted = head.fit_head(Vectors([X[:25_000]]), y, weights, Projection(), 1e4, lengths=lengths)
    chances, guesses = Classifier(Projection(), fitted).likeliest(torch.from_numpy(test)).T.numpy()
    assert (guesses == truth).mean() > (best == truth).mean() - 0.04
    assert chances.mean() == pytest.approx((guesses == truth).mean(), abs=0.05)
    assert "closed form" in fitted.notes[0]


def test_values_share_a_variance_of_one_and_a_steady_length_is_not_magnified():
    z = torch.randn(500, 9, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 10)
    z[:, -1] *= 1e-6
    scaled = head.Scaling.of(z, lengths=True)(z.clone())
    assert scaled[:, :-1].var(dim=0, correction=0).sum() == pytest.approx(1, abs=1e-4)
    assert scaled[:, -1].std() < 0.01
