"""The GPU path. Each test runs on CUDA where there is one, and always on a stand-in.

The stand-in computes on the CPU in the GPU's precision, and fails as CUDA does where a tensor of
the device meets one of the host or is read without a copy back.
"""

import numpy as np
import pytest
import torch
from planted import clustered, pair_set, true_pairs, with_shortcut
from torch.utils._pytree import tree_leaves

from pairmine import Debiaser, PairmineError, mine_pairs
from pairmine.mining import costs, engines, gpu
from pairmine.mining.gpu import GpuKernels
from pairmine.mining.request import Request
from pairmine.mining.run import mine
from pairmine.projection.fitted import Projection
from pairmine.projection.head import balanced, fit_head
from pairmine.runtime.runner import Workers
from pairmine.store import Vectors

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA GPU")
STAND_INS = [torch.device("cpu", 1), torch.device("cpu", 2)]


class OnDevice(torch.Tensor):
    device = STAND_INS[0]
    is_cpu = False

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        assert name not in ("numpy", "__array__"), "a device tensor was read from the host"
        if name == "cpu":
            return args[0].as_subclass(torch.Tensor)
        for leaf in tree_leaves(args[:1] if name in ("__getitem__", "__setitem__") else args):
            assert type(leaf) is not torch.Tensor or leaf.ndim == 0, f"{name} mixes devices"
        return super().__torch_function__(function, types, args, kwargs)


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=needs_cuda)])
def used(request, monkeypatch):
    """Makes device="cuda" work, and collects the stand-ins that were copied to."""
    monkeypatch.setattr(costs.Costs, "exact_plan", (32, 1e18))  # use codes however few the rows
    used, real_to = set(), torch.Tensor.to

    def to(tensor, *args, **kwargs):
        target = args[0].device if args and isinstance(args[0], OnDevice) else (*args, None)[0]
        if not isinstance(target, torch.device) or target not in STAND_INS:
            return real_to(tensor, *args, **kwargs)
        used.add(target)
        dtype = args[0].dtype if isinstance(args[0], OnDevice) else (*args, tensor.dtype)[1]
        return real_to(tensor, dtype, copy=True).as_subclass(OnDevice)

    if request.param == "stand-in":
        monkeypatch.setattr(torch.Tensor, "to", to)
        monkeypatch.setattr(engines, "resolve_device", torch.device)
        monkeypatch.setattr(GpuKernels, "on_all", lambda: GpuKernels(STAND_INS, 1 << 24))
        return used
    return None


SELECTIONS = [{"push_pairs": 4000}, {"push_above": 0.96}, {"neighbors": 3}]


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("classes", [2, 300])
def test_exact_pairs_equal_the_cpus(used, selection, classes):
    X, y = clustered(1500, classes=classes)
    on_gpu, on_cpu = (
        mine_pairs(X, y, engine="exact", device=d, **selection) for d in ("cuda", "cpu")
    )
    assert on_gpu.info["gpus"] > 0 == on_cpu.info["gpus"]
    assert on_gpu.push.equals(on_cpu.push) and len(on_cpu.push) > 1000


@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_index_reaches_its_recall(used, selection):
    X, y = clustered(2500)
    pairs, truth = (
        mine_pairs(X, y, engine="faiss", device="cuda", **selection),
        true_pairs(X, y, **selection),
    )
    assert pairs.info["engine"] == "faiss"
    assert len(truth & pair_set(pairs.push)) >= 0.99 * len(truth)


def test_half_precision_never_fails_a_score_that_passes(used):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(-90, 91, (64, 1153), generator=generator, dtype=torch.int8)
    bias = -codes.double().square().sum(dim=1) / 2
    exact = codes.double() @ codes.double().T + bias
    kernels = GpuKernels.on_all()
    with kernels.working():
        scores = kernels.product_with(codes, bias.float(), 64)(codes)
        for column in range(64):
            rows, columns = kernels.at_least(scores, exact[:, column].float().numpy())
            assert len(rows[columns == column]) == 64 and len(rows) < 64 * 64


def test_dense_tiles_and_memory_errors_shrink_the_tile(used, monkeypatch):
    X, y = clustered(1200)
    real, failures = GpuKernels.at_least, []

    def cramped(self, scores, limits):
        if len(scores) > 100:
            failures.append(len(scores))
            raise torch.OutOfMemoryError
        return real(self, scores, limits)

    monkeypatch.setattr(GpuKernels, "at_least", cramped)
    monkeypatch.setattr(gpu, "MOST_HITS", 200)
    push = mine_pairs(X, y, push_above=0.9, engine="exact", device="cuda").push
    assert failures and pair_set(push) == true_pairs(X, y, push_above=0.9)


def test_several_gpus_share_the_tiles(used):
    if used is None:
        pytest.skip("only the stand-ins record their use")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        mine_pairs(*clustered(3000), engine="exact", device="cuda")
    finally:
        torch.set_num_threads(threads)
    assert used == set(STAND_INS)


def test_a_planner_without_a_gpu_gives_its_workers_the_gpus_kernels(used):
    cloudpickle = pytest.importorskip("ray.cloudpickle")

    class Sent(Workers):
        remote, gpus = True, 1

        def map(self, function, tasks):
            return map(cloudpickle.loads(cloudpickle.dumps(function)), tasks)

    X, y = clustered(1500)
    pairs = mine(Request(X, y, {}, engine="exact"), Sent())
    assert used != set() and pairs.push.equals(mine_pairs(X, y, engine="exact", device="cpu").push)


def test_the_head_equals_the_cpus(used):
    X, y = clustered(500, classes=3)
    vectors, device = Vectors([X]), "cuda" if used is None else STAND_INS[0]
    on_gpu, on_cpu = (
        fit_head(vectors, y, balanced(y), Projection(), 1, d) for d in (device, "cpu")
    )
    np.testing.assert_allclose(on_gpu.weight, on_cpu.weight, atol=0.02)


@needs_cuda
@pytest.mark.parametrize("method", ["auto", "paper", "linear"])
def test_fitting_on_a_gpu_gives_the_cpus_model(method):
    X, y, _ = with_shortcut(2000)
    on_gpu, on_cpu = (Debiaser(method, steps=100, device=d).fit(X, y) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_is_an_error():
    with pytest.raises(PairmineError, match="no CUDA GPU"):
        mine_pairs(*clustered(50), device="cuda")
