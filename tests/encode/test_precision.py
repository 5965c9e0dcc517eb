import pytest
import torch

import pairmine
from pairmine.encode import precision
from pairmine.encode.precision import Inference

CPU = torch.device("cpu")
ORDINARY = torch.tensor([[1.0, 0.3], [0.2, 1.0]])
# Bfloat16 rounds both values to 256, and so loses their difference.
DELICATE = torch.tensor([[256.9, 256.0]])


@pytest.fixture
def forced(monkeypatch):
    """Bfloat16 counts as the faster type, whatever this machine has."""
    monkeypatch.setattr(precision, "fast_types", lambda device: [torch.bfloat16])
    monkeypatch.setattr(precision, "MIN_SPEEDUP", 0.0)


@pytest.fixture
def difference():
    layer = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor([[1.0, -1.0], [0.001, 0.0]]))
    return layer


@pytest.mark.parametrize("library", ["clip", "vit"])
def test_low_precision_agrees_and_is_the_same_encoder(tmp_path, colours, request, forced, library):
    model = request.getfixturevalue(library)
    low = pairmine.embed(colours, tmp_path / "low", model=model)
    exact = pairmine.embed(colours, tmp_path / "exact", model=model, precision="float32")
    assert low.precision.startswith("bfloat16") and exact.precision == "float32"
    assert (low.to_numpy() != exact.to_numpy()).any()
    assert (low.vectors.unit() * exact.vectors.unit()).sum(dim=1).min() >= 0.998
    assert low.encoder == exact.encoder


def test_a_type_that_disagrees_is_refused(forced, difference):
    infer = Inference(difference, CPU)
    infer(DELICATE)
    assert torch.equal(infer(ORDINARY), difference(ORDINARY))
    assert infer.description == "float32"


def test_a_type_that_is_no_faster_is_refused(forced, difference, monkeypatch):
    monkeypatch.setattr(precision, "MIN_SPEEDUP", 1e9)
    infer = Inference(difference, CPU)
    infer(ORDINARY)
    assert torch.equal(infer(ORDINARY), difference(ORDINARY))
    assert infer.description == "float32"


def test_a_later_audit_ends_low_precision(forced, difference, monkeypatch):
    monkeypatch.setattr(precision, "AUDIT_EVERY", 3)
    infer = Inference(difference, CPU)
    infer(ORDINARY)
    infer(ORDINARY)
    assert infer.description.startswith("bfloat16")
    assert torch.equal(infer(DELICATE), difference(DELICATE))
    assert torch.equal(infer(ORDINARY), difference(ORDINARY))
    assert "strayed" in infer.description


def test_an_overflow_is_encoded_again(forced, difference, monkeypatch):
    monkeypatch.setattr(precision, "fast_types", lambda device: [torch.float16])
    infer = Inference(difference, CPU)
    infer(ORDINARY)
    infer(ORDINARY)
    assert infer.description.startswith("float16")
    assert torch.equal(infer(ORDINARY * 1e6), difference(ORDINARY * 1e6))
