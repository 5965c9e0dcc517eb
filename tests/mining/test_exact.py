from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import clustered, cosine_matrix, double_loop, pair_set

from pairmine import mine_pairs
from pairmine.mining import exact, kernels
from pairmine.mining.codes import codes_by_class
from pairmine.mining.engines import Miner
from pairmine.mining.selection import Selection
from pairmine.store import Vectors


def random_case(seed):
    rng = np.random.default_rng(seed)
    rows, width = rng.integers(3, 260), rng.choice([2, 7, 32, 300])
    X = rng.normal(size=(rows, width)) + rng.choice([0, 2])
    X[rng.integers(rows, size=3)] = X[0]
    y = rng.integers(rng.choice([2, 3, 40]), size=rows)
    y[:2] = 0, 1
    return (X * rng.lognormal(size=(rows, 1))).astype(rng.choice(["f2", "f4", "f8"])), y, rng


@pytest.mark.parametrize("seed", range(25))
def test_threshold_equals_a_float64_double_loop(seed):
    X, y, rng = random_case(seed)
    truth = double_loop(X, y)
    threshold = min(1.0, np.quantile(list(truth.values()), rng.choice([0.3, 0.9, 0.995])))
    push = mine_pairs(X, y, push_above=threshold, engine="exact").push
    found = list(zip(push["i"].to_pylist(), push["j"].to_pylist(), strict=True))
    assert found == sorted(set(found))
    assert {pair for pair, cosine in truth.items() if cosine > threshold + 1e-6} <= set(found)
    assert all(truth[pair] > threshold - 1e-6 for pair in found)
    np.testing.assert_allclose(push["cosine"], [truth[pair] for pair in found], atol=1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_count_gives_the_closest_pairs(seed):
    X, y, rng = random_case(seed)
    truth, count = double_loop(X, y), rng.choice([1, 10, 100, 3000])
    found = pair_set(mine_pairs(X, y, push_pairs=count, engine="exact").push)
    expected = sorted(truth.values())[-count:]
    np.testing.assert_allclose(sorted(truth[pair] for pair in found), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_neighbours_are_each_rows_nearest_in_other_classes(seed):
    X, y, rng = random_case(seed)
    k, cosines = int(rng.choice([1, 3, 50])), cosine_matrix(X)
    edges = Miner(Vectors([X]), y, Selection(neighbors=k), "exact").run().edges
    for row in range(len(y)):
        expected = np.sort(cosines[row, y != y[row]])[-k:]
        partners = edges.j[edges.i == row]
        assert (y[partners] != y[row]).all()
        np.testing.assert_allclose(np.sort(cosines[row, partners]), expected, atol=1e-6)


def test_equals_pair_margin_miner():
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.miners import PairMarginMiner

    X, y = clustered(300, classes=3)
    miner = PairMarginMiner(neg_margin=0.9, distance=CosineSimilarity())
    _, _, i, j = miner(torch.from_numpy(X), torch.from_numpy(y))
    expected = {(a, b) for a, b in zip(i.tolist(), j.tolist(), strict=True) if a < b}
    assert len(expected) > 100
    assert pair_set(mine_pairs(X, y, push_above=0.9, engine="exact").push) == expected


def awkward(kind, rng):
    X, y = clustered(1500, 96, classes=int(rng.choice([2, 7, 400])), seed=int(rng.integers(99)))
    if kind == "isotropic":
        X = rng.normal(size=X.shape)
    elif kind == "outliers":  # far outside the range that the codes were scaled to
        X = 1 + X / 100
        X[-40:] = rng.normal(size=(4, 96)).repeat(10, axis=0) + rng.normal(size=(40, 96)) / 300
    elif kind == "low rank":
        X = X[:, :3] @ rng.normal(size=(3, 96))
    return X.astype(np.float32), y


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("width", [32, 97])
@pytest.mark.parametrize("kind", ["clustered", "isotropic", "outliers", "low rank"])
def test_the_code_screen_loses_no_pair(kind, width, int8, monkeypatch):
    monkeypatch.setattr(kernels, "WORTH_PACKING", 0)
    if not int8:
        monkeypatch.setattr(kernels, "int8_is_usable", lambda: False)
    X, y = awkward(kind, np.random.default_rng(width))
    miner = Miner(Vectors([X]), y, Selection(push_pairs=1))
    screen = codes_by_class(miner.job, miner.survey.encoder(width))
    for selection in (Selection(push_pairs=2000), Selection(neighbors=2)):
        plain = exact.mine(miner.job, selection)
        screened = exact.mine(replace(miner.job, screen=screen), selection)
        np.testing.assert_array_equal(screened.keys(), plain.keys())


def test_the_int8_product_is_exact_at_the_limit():
    codes = torch.randint(-1, 2, (50, 192), generator=torch.Generator().manual_seed(0))
    codes = (codes * kernels.CODE_LIMIT).to(torch.int8)
    product = kernels.Kernels().product_with(codes[:21], torch.arange(21.0), 10**6)(codes)
    assert torch.equal(product.long(), codes.long() @ codes[:21].long().T + torch.arange(21))


def test_same_class_blocks_are_skipped(monkeypatch):
    X, y = clustered(4000)
    compared, real = [], kernels.Kernels.at_least

    def spy(self, scores, limits):
        compared.append(scores.numel())
        return real(self, scores, limits)

    monkeypatch.setattr(kernels.Kernels, "at_least", spy)
    exact.above(Miner(Vectors([X]), y, Selection(push_pairs=1)).job, np.arange(4000), 0.99)
    assert sum(compared) == (y == 0).sum() * (y == 1).sum()
