"""Many files as one input."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine import PairmineError

pytestmark = pytest.mark.usefixtures("here")


def save(table, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, name)
    return name


def test_natural_order_empty_shards_and_differing_columns(table, X):
    save(table[8:].append_column("site", [[7] * 4]), "data/part-10.parquet")
    save(table[:0], "data/part-1.parquet")
    save(table[:4].append_column("site", [["a"] * 4]), "data/part-2.parquet")
    save(table[4:8].append_column("age", [[1.5] * 4]), "data/part-3.parquet")
    Path("data/_SUCCESS").touch()
    Path("data/._part-2.parquet").touch()
    for store in (pairmine.open("data"), pairmine.import_data("data", "store")):
        np.testing.assert_array_equal(store.to_numpy(), X)
        assert store.column("site").to_pylist() == ["a"] * 4 + [None] * 4 + ["7"] * 4
        assert store.column("age").to_pylist() == [None] * 4 + [1.5] * 4 + [None] * 4


def test_shards_without_columns_and_of_different_precision(X):
    Path("data").mkdir()
    parts = [X[:5].astype(np.float16), np.array([]), X[5:], np.empty((0, 3))]
    for number, part in enumerate(parts):
        np.save(f"data/{number}.npy", part)
    direct, imported = pairmine.open("data"), pairmine.import_data("data", "store")
    assert direct.digest == imported.digest
    for store in (direct, imported):
        np.testing.assert_array_equal(store.to_numpy(), np.concatenate([parts[0], X[5:]]))
        assert (store.column_names, store.ids.to_pylist()) == ([], list(range(12)))


def test_a_shard_without_labels_has_unlabelled_rows(table, X, y):
    np.save("a.npy", X[:3])
    store = pairmine.open(["a.npy", save(table.drop_columns("id")[3:], "b.parquet")])
    assert store.column("label").to_pylist() == [None] * 3 + y[3:]


@pytest.mark.parametrize(
    "pattern", ["{}.parquet", "{}/part-0.parquet", "{}-00000-of-00001.parquet", "X_{}.parquet"]
)
def test_splits_named_by_paths_stay_apart(table, X, pattern):
    spans = {"train": slice(0, 6), "validation": slice(6, 8), "Test": slice(8, 12)}
    files = [save(table[span], "data/" + pattern.format(name)) for name, span in spans.items()]
    for store in (pairmine.open("data"), pairmine.open(files), pairmine.import_data("data", "s")):
        np.testing.assert_array_equal(store.split(default="train").to_numpy(), X[:6])
        np.testing.assert_array_equal(store.split("validation").to_numpy(), X[6:8])
        np.testing.assert_array_equal(store.split(default="test").to_numpy(), X[8:])


def test_stores_in_split_folders_stay_apart(table):
    pairmine.import_data(save(table[:8], "a.parquet"), "data/train")
    pairmine.import_data(save(table[8:], "b.parquet"), "data/test")
    assert pairmine.info("data")["splits"] == {"test": 4, "train": 8}


def test_a_name_shared_by_all_the_files_makes_no_split(table):
    files = [save(table[:6], "test/val-0.parquet"), save(table[6:], "test/val-1.parquet")]
    for data in (files, files[0], "test"):
        assert "split" not in pairmine.open(data).column_names


@pytest.mark.parametrize("by_column", [True, False])
def test_splits_for_only_some_files_are_refused(table, by_column):
    held_out = table.append_column("split", [["test"] * 12]) if by_column else table
    files = [save(table, "a.parquet"), save(held_out, "b.parquet" if by_column else "test.parquet")]
    for read in (pairmine.open, lambda data: pairmine.import_data(data, "store")):
        with pytest.raises(PairmineError, match="column 'split' and others do not"):
            read(files)
    assert not Path("store").exists()


def test_partitioned_parquet_gets_its_columns_back(table):
    table = table.append_column("site", [[1, 2, None, 2] * 3])
    pq.write_to_dataset(table, "data", partition_cols=["label", "site"])
    names = ["id", "label", "site"]
    assert pairmine.open("data").table(names).sort_by("id") == table.select(names).sort_by("id")


def test_labels_of_two_types_are_refused(table):
    numbered = table.set_column(1, "label", pa.array(range(12)))
    with pytest.raises(PairmineError, match="'label' holds int64 and string"):
        pairmine.open([save(table, "a.parquet"), save(numbered, "b.parquet")])


def test_a_folder_may_hold_its_labels_and_its_store(X, y, caplog):
    Path("data").mkdir()
    np.save("data/vectors.npy", X)
    Path("data/labels.csv").write_text("\n".join(["label", *y]))
    assert pairmine.open("data").column("label").to_pylist() == y
    Path("data/results.csv").write_text("run,score\n1,2\n")
    with pytest.raises(PairmineError, match=r"mixes '\.csv', '\.npy'.*--labels"):
        pairmine.open("data")
    Path("data/results.csv").unlink()
    for _ in range(2):
        store = pairmine.import_data("data", "data/store", labels="data/labels.csv", overwrite=True)
        assert store.column("label").to_pylist() == y
    assert "not the stores" in caplog.text


def test_paths_that_hold_no_embeddings(table):
    Path("images").mkdir()
    Path("images/a.jpg").touch()
    Path("a.pkl").touch()
    causes = {"nowhere": "does not exist", "images": "pairmine embed", "a.pkl": "is not a"}
    for path, cause in causes.items():
        with pytest.raises(PairmineError, match=cause):
            pairmine.open(path)
    with pytest.raises(PairmineError, match="same rows twice"):
        pairmine.open([save(table, "data/a.parquet"), "data"])
