"""Labels and attributes from a file of their own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine import PairmineError


@pytest.fixture(autouse=True)
def data(here, X, table):
    np.save("bare.npy", X)
    pq.write_table(table.drop_columns("label"), "ids.parquet")


@pytest.fixture
def side(table):
    return table.drop_columns("embedding").to_pandas().assign(site=range(12))


SAVERS = {
    "l.csv": lambda frame, path: frame.to_csv(path, index=False),
    "l.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "l.parquet": lambda frame, path: frame.to_parquet(path),
    "l.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("data_file", ["bare.npy", "ids.parquet"])
def test_by_position_without_ids_and_by_id_with_them(side, name, data_file, monkeypatch):
    monkeypatch.setattr("pairmine.store.batches.PIECE_BYTES", 160)
    SAVERS[name](side if data_file == "bare.npy" else side.sample(frac=1, random_state=0), name)
    direct = pairmine.open(data_file, labels=name)
    imported = pairmine.import_data(data_file, "store", labels=name)
    for store in (direct, imported):
        assert store.table(["id", "label", "site"]).to_pydict() == side.to_dict("list")
    assert direct.fingerprint == imported.fingerprint


def test_plain_lists_of_labels(y):
    numbers = np.arange(12) % 3
    np.save("names.npy", np.array(y))
    np.save("column.npy", numbers[:, None])
    np.savetxt("floats.txt", numbers)
    np.savetxt("integers.txt", numbers, "%d")
    Path("names.txt").write_text("\ufeff" + "\r\n".join(y) + "\r\n\r\n", newline="")
    for name in ("names.npy", "names.txt", "column.npy", "floats.txt", "integers.txt"):
        labels = pairmine.open("bare.npy", labels=name).column("label").to_pylist()
        assert labels == (y if "names" in name else numbers.tolist())


def test_lists_that_are_not_labels_are_refused():
    np.save("hot.npy", np.eye(12))
    np.savetxt("scores.txt", np.linspace(0, 1, 12))
    causes = {"hot.npy": "one value for", "scores.txt": "fractions"}
    for name, cause in causes.items():
        with pytest.raises(PairmineError, match=cause):
            pairmine.open("bare.npy", labels=name)


@pytest.mark.parametrize("count", [11, 13])
def test_both_counts_are_named(count):
    np.save("l.npy", np.arange(count))
    with pytest.raises(PairmineError, match=f"12 embeddings but {count} rows in l.npy"):
        pairmine.import_data("bare.npy", "store", labels="l.npy")
    assert not Path("store").exists()


def test_ids_on_one_side_only_are_named(side, y, caplog):
    side.replace({"id": {"r3": "r99"}}).to_csv("l.csv", index=False)
    with pytest.raises(PairmineError, match=r"id 'r3' \(row 3\) has no row in l\.csv"):
        pairmine.open("ids.parquet", labels="l.csv")
    store = pairmine.open("ids.parquet", labels="l.csv", skip_invalid=True)
    assert store.column("label").to_pylist() == y[:3] + y[4:]
    assert "have no embedding: 'r99'" in caplog.text


def test_a_repeated_id_is_named(side):
    pd.concat([side, side[4:5]]).to_csv("l.csv", index=False)
    with pytest.raises(PairmineError, match="several rows for the ids 'r4'"):
        pairmine.open("ids.parquet", labels="l.csv")


@pytest.mark.parametrize("id_column", [None, "file"])
def test_ids_under_another_name_still_join_by_id(side, y, id_column):
    side[::-1].rename(columns={"id": "file", "label": "y"}).to_csv("l.csv", index=False)
    store = pairmine.open("ids.parquet", labels="l.csv", label_column="y", id_column=id_column)
    assert store.table(["id", "label"]).to_pydict() == {"id": list(side.id), "label": y}


def test_id_007_is_not_id_7(X):
    np.savez("a.npz", x=X[:2], id=["007", "7"])
    Path("l.csv").write_text("id,label\n7,plain\n007,padded\n")
    assert pairmine.open("a.npz", labels="l.csv").column("label").to_pylist() == ["padded", "plain"]


def test_a_store_can_be_relabelled(table, caplog):
    pq.write_table(table, "a.parquet")
    before = pairmine.import_data("a.parquet", "store")
    np.save("l.npy", np.arange(12) % 2)
    after = pairmine.open("store", labels="l.npy")
    assert after.column("label").to_pylist() == [0, 1] * 6
    assert (after.digest, after.fingerprint != before.fingerprint) == (before.digest, True)
    assert "replace the data's own" in caplog.text
    assert "joined by position" in caplog.text


def test_position_is_trusted_only_in_an_order_that_the_user_gave(X, y):
    Path("data").mkdir()
    files = ["data/X_train.npy", "data/X_test.npy"]
    for file, rows in zip(files, (X[:8], X[8:]), strict=True):
        np.save(file, rows)
    np.save("l.npy", y)
    with pytest.raises(PairmineError, match="which split comes first"):
        pairmine.open("data", labels="l.npy")
    assert pairmine.open(files, labels="l.npy").split("test").column("label").to_pylist() == y[8:]
