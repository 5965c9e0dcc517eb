import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from planted import clustered

import pairmine
from pairmine import PairmineError

X, y = clustered(60)


@pytest.fixture(scope="module")
def model():
    return pairmine.Debiaser(method="linear").fit(X, y)


def users_table(path, model):
    pq.write_table(pa.table({"id": range(60), "embedding": list(X)}), path)


def users_text(path, model):
    path.write_text("not what its name says")


def users_matrix(path, model):
    np.save(path, model.transform(X))


def predictions(path, model):
    pairmine.predict(model, X, path)


def transformed(path, model):
    pairmine.transform(model, X, path)


def annotated(write):
    def rewrite(path, model):
        write(path, model)
        pq.write_table(pq.read_table(path).append_column("checked", [y]), path)

    return rewrite


@pytest.mark.parametrize(
    ("job", "name", "write"),
    [
        *(("predict", "a.parquet", w) for w in (users_table, users_text, transformed)),
        *(("transform", "a.parquet", w) for w in (users_table, users_text, predictions)),
        ("predict", "a.parquet", annotated(predictions)),
        ("transform", "a.parquet", annotated(transformed)),
        ("transform", "a.npy", users_matrix),
        ("transform", "a.npy", users_text),
    ],
)
def test_a_file_of_another_kind_is_kept(tmp_path, model, job, name, write):
    write(tmp_path / name, model)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(PairmineError, match="--overwrite will not replace it"):
        getattr(pairmine, job)(model, X, tmp_path / name, overwrite=True)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("job", "name"), [("predict", "a.parquet"), ("transform", "a.parquet"), ("transform", "a.npy")]
)
def test_an_earlier_output_is_replaced(tmp_path, model, job, name):
    for rows in (60, 7):
        getattr(pairmine, job)(model, X[:rows], tmp_path / name, overwrite=True)
    assert len((np.load if name == "a.npy" else pq.read_table)(tmp_path / name)) == 7
