import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from planted import clustered

from benchmarks import loopback


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(here):
    X, y = clustered(9000, width=48, classes=3)
    pq.write_table(pa.table({"embedding": list(X), "label": y}), "data.parquet")
    return X, y


@pytest.fixture(scope="session")
def s3_server():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (`weed`, from conda-forge's seaweedfs) is not installed")
    with loopback.s3_server("tests") as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_server, tmp_path):
    """An empty place on the server."""
    return f"s3://tests/{tmp_path.name}"
