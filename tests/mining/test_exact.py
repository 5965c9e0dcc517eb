import numpy as np
import pytest
import torch
from planted import clustered, cosine_matrix, double_loop, pair_set

from pairmine import PairmineError, mine_pairs
from pairmine.mining.options import Options
from pairmine.mining.plan import Plan
from pairmine.mining.search import backend, exact, tiles
from pairmine.mining.search.codes import ERROR, Codec
from pairmine.runtime.runner import Runner
from pairmine.store import as_store


def planned(X, y, **selection):
    return Plan(as_store(X, y), Options(**selection), Runner())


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
    edges = exact.mine(planned(X, y, neighbors=k).job)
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
    monkeypatch.setattr(backend, "WORTH_PACKING", 0)
    if not int8:
        monkeypatch.setattr(backend, "int8_is_usable", lambda: False)
    X, y = awkward(kind, np.random.default_rng(width))
    for selection in ({"push_pairs": 2000}, {"neighbors": 2}):
        plan = planned(X, y, **selection)
        plain, screened = exact.mine(plan.job), exact.mine(plan.job, plan.pca.codec(width))
        np.testing.assert_array_equal(screened.keys(), plain.keys())


def has_int8_product():
    capable = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return capable and hasattr(torch.ops.onednn, "qlinear_prepack")


@pytest.mark.skipif(not has_int8_product(), reason="this torch or processor has no int8 product")
def test_the_int8_product_is_used_and_is_exact_at_the_limit(monkeypatch):
    codes = torch.randint(-1, 2, (50, 192), generator=torch.Generator().manual_seed(0))
    codes = (codes * backend.CODE_LIMIT).to(torch.int8)
    monkeypatch.setattr(backend, "linear", lambda *_: pytest.fail("fell back to float32"))
    product = backend.Backend().multiply(codes[:21], torch.arange(21.0), 10**6)(codes)
    assert torch.equal(product.long(), codes.long() @ codes[:21].long().T + torch.arange(21))


def test_an_int8_product_that_is_wrong_here_is_not_trusted(monkeypatch):
    def saturating(block, bias):
        return lambda rows: (rows.float() @ block.float().T).clamp(max=2**15)

    monkeypatch.setattr(backend, "_int8_product_with", saturating)
    assert not backend.int8_is_usable.__wrapped__()


def test_same_class_blocks_are_skipped(monkeypatch):
    X, y = clustered(4000)
    compared, real = [], backend.Backend.select

    def spy(self, scores, limits):
        compared.append(scores.numel())
        return real(self, scores, limits)

    monkeypatch.setattr(backend.Backend, "select", spy)
    exact.above(planned(X, y).job, np.arange(4000), 0.99)
    assert sum(compared) == (y == 0).sum() * (y == 1).sum()


@pytest.mark.parametrize("kind", ["clustered", "outliers", "low rank"])
def test_a_codes_stated_error_covers_float32_rounding(kind):
    X, y = awkward(kind, np.random.default_rng(0))
    job, codec = (plan := planned(X, y)).job, plan.pca.codec(32)
    part = codec.encode(job.backend, job.vectors, np.arange(len(X)))
    precise = Codec(*(each.double() for each in codec.identity))
    points = precise.project(torch.nn.functional.normalize(torch.from_numpy(X).double()))[0]
    moved = np.linalg.norm((points * precise.scale).numpy() - part["codes"], axis=1)
    assert (moved <= part["facts"][:, ERROR]).all()


@pytest.fixture
def rescored(monkeypatch):
    counts, real = [], backend.Backend.cosines

    def spy(self, vectors, i, j):
        counts.append(len(i))
        return real(self, vectors, i, j)

    monkeypatch.setattr(backend.Backend, "cosines", spy)
    return counts


@pytest.mark.parametrize("width", [None, 65])
@pytest.mark.parametrize("selection", [{"push_pairs": 6000}, {"neighbors": 2}])
def test_few_unwanted_pairs_are_rescored(rescored, selection, width, monkeypatch):
    monkeypatch.setattr(tiles, "RESCORE_AFTER", 1)
    plan = planned(*clustered(6000), **selection)
    edges = exact.mine(plan.job, width and plan.pca.codec(width))
    assert sum(rescored) < (10 if width else 6) * len(edges)


def test_a_count_that_duplicates_fill_ends_the_search(rescored):
    assert len(exact.mine(planned(np.ones((4000, 8)), np.arange(4000) % 2, push_pairs=9).job)) == 9
    assert sum(rescored) < 2000**2 / 4


def test_a_large_job_is_screened_by_codes_and_a_small_one_is_not():
    widths = [planned(*clustered(rows, 256)).exact_plan[0] for rows in (500, 30_000)]
    assert widths[0] is None and widths[1] < 256


@pytest.mark.parametrize("far", range(100, 1400, 256))
def test_a_block_with_too_few_strangers_sets_no_floor(far):
    # The two small classes share a block, in which a row's third best is of its own class.
    y = np.repeat([0, 1, 2], [50, 2, far])
    X = np.eye(8)[y // 2] + np.random.default_rng(0).normal(size=(len(y), 8)) / 50
    assert (np.bincount(exact.mine(planned(X, y, neighbors=3).job).i) == 3).all()


def test_a_pair_at_the_threshold_is_not_above_it():
    X = np.array([[1, 1, 1, 1], [1, 1, 1, -1]])
    assert [len(mine_pairs(X, [0, 1], push_above=t).push) for t in (0.5, 0.5 - 1e-12)] == [0, 1]


def test_too_many_pairs_are_refused_even_if_the_estimate_missed_them(monkeypatch):
    monkeypatch.setattr(exact, "count_above", lambda *_: 0)
    with pytest.raises(PairmineError, match="--memory"):
        mine_pairs(*clustered(1000), push_above=-1, memory="1M", engine="exact")
