import numpy as np
import pyarrow as pa
import pytest


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)


@pytest.fixture
def y():
    return ["cat", "dog", "bird"] * 4


@pytest.fixture
def table(X, y):
    return pa.table({"id": [f"r{k}" for k in range(12)], "label": y, "embedding": list(X)})


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder, so that tests can name files as users do."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
