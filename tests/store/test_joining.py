"""Rows meet their labels by name wherever both sides have names, and an id names one row."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pairmine
from pairmine import PairmineError, as_store
from pairmine.store.attributes import attribute_columns

pytestmark = pytest.mark.usefixtures("here")

SHUFFLE = np.random.default_rng(1).permutation(12)


def named(pattern):
    return [k + 100 if pattern is int else pattern.format(k + 100, k % 2) for k in range(12)]


def save(X, y, ours, theirs):
    pd.DataFrame({"embedding": list(X), **ours}).to_parquet("a.parquet")
    pd.DataFrame({**theirs, "label": y}).iloc[SHUFFLE].to_csv("l.csv", index=False)


def labels(data="a.parquet", **options):
    return pairmine.open(data, labels="l.csv", **options).column("label").to_pylist()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"image_path": "{}.jpg"}, {"filename": "{}.jpg"}),
        ({"image_path": "/data/x/{}.jpg"}, {"filename": "{}.jpg"}),
        ({"file": "{}.jpg"}, {"path": "C:\\photos\\{}.jpg"}),
        ({"path": "/data/{0}/{1}.jpg"}, {"name": "{0}/{1}.jpg"}),
        ({"path": "train/{}.jpg"}, {"id": int}),
        ({"id": "a{}.png"}, {"id": "a{}"}),
        ({"path": "000{}.jpg"}, {"id": int}),
        ({"name": "img{}"}, {"file": "IMG{}.JPG"}),
        ({"image_id": int}, {"ImageId": int}),
        ({"id": int, "path": "{}.jpg"}, {"file": "{}.jpg"}),
        ({"url": "caf\xe9 {}"}, {"source": "cafe\u0301 {}"}),
    ],
)
def test_by_the_names_that_both_sides_hold(X, y, ours, theirs, monkeypatch):
    monkeypatch.setattr("pairmine.store.batches.PIECE_BYTES", 160)
    save(X, y, *({name: named(form) for name, form in side.items()} for side in (ours, theirs)))
    assert labels() == y
    assert pairmine.import_data("a.parquet", "s", labels="l.csv").column("label").to_pylist() == y


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ({"path": named("a{}.jpg")}, {"file": named("b{}.jpg")}, "name others"),
        ({"path": named("test/{}.jpg")}, {"file": named("train/{}.jpg")}, "name others"),
        ({"sample": named(int)}, {"nr": named(int)}, "same numbers in another order"),
        ({"path": named("{}.jpg")}, {"file": named("{}.jpg")[:6] * 2}, "several rows"),
        (
            {"path": named("{0}/{1}.jpg")},
            {"file": ["0.jpg", "1.jpg", *named("{}.jpg")[2:]]},
            "Several rows",
        ),
        (
            {"id": range(12), "path": named("{}.jpg")},
            {"id": range(12), "file": named("{}.jpg")[::-1]},
            "--id-column path",
        ),
    ],
)
def test_names_that_do_not_pair_up_are_refused(X, y, ours, theirs, cause):
    save(X, y, ours, theirs)
    with pytest.raises(PairmineError, match=cause):
        labels()


def test_names_as_bytes_outrank_ids_that_only_count_the_rows(X, y):
    files = np.array(named("{}.jpg"))
    ours = {"id": range(12), "path": [name.encode() for name in files], "embedding": list(X)}
    pd.DataFrame(ours).to_parquet("a.parquet")
    theirs = {"id": range(12), "file": files[SHUFFLE], "label": np.array(y)[SHUFFLE]}
    pd.DataFrame(theirs).to_csv("l.csv", index=False)
    assert labels() == y


def test_a_shuffled_index_beside_row_numbers_is_ambiguous(X, y):
    pd.DataFrame(X).to_csv("a.csv")
    pd.DataFrame({"label": y}).iloc[SHUFFLE].to_csv("l.csv")
    with pytest.raises(PairmineError, match="--id-column index"):
        labels("a.csv")
    assert labels("a.csv", id_column="index") == y


def test_a_series_is_aligned_by_the_names_in_its_index(X, y):
    files = named("{}.jpg")
    series = pd.Series(y, index=files).iloc[SHUFFLE]
    for frame in (
        pd.DataFrame(X, index=files),
        pd.DataFrame({"embedding": list(X), "path": files}),
    ):
        store = as_store(frame, series)
        assert store.column("label").to_pylist() == y
        assert attribute_columns(series, store, store)["group"].to_pylist() == y
        with pytest.raises(PairmineError, match=f"lacks or repeats '{series.index[0]}'"):
            as_store(frame, series[1:])


def test_a_repeated_id_is_refused_by_every_route(X, y):
    frame = pd.DataFrame({"embedding": list(X), "label": y, "id": [*"abcdefghijk", "c"]})
    frame["split"] = ["train"] * 8 + ["test"] * 4
    frame.to_parquet("a.parquet")
    for read in (
        pairmine.open,
        lambda path: pairmine.import_data(path, "s"),
        lambda _: as_store(frame),
    ):
        with pytest.raises(PairmineError, match="more than once: 'c'"):
            read("a.parquet")
    assert not Path("s").exists()
    store = pairmine.import_data("a.parquet", "s", id_column="none")
    assert store.column_names == ["label", "source_id", "split"]


def test_splits_may_be_numbered_afresh_but_not_joined_by_those_numbers(X, y):
    ours = {"id": [*range(8), *range(4)], "split": ["train"] * 8 + ["test"] * 4}
    save(X, y, ours, {"id": range(12)})
    assert len(pairmine.open("a.parquet")) == 12
    with pytest.raises(PairmineError, match="Several rows of the data match '0'"):
        labels()


def test_an_older_store_opens_with_its_repeated_ids(table):
    from pairmine.store.columns import Columns
    from pairmine.store.shards.write import write_store
    from pairmine.store.tables.embeddings import from_table

    write_store(from_table(table.take([0, 1, 1]), Columns()), "s")
    assert pairmine.open("s").ids.to_pylist() == ["r0", "r1", "r1"]


@pytest.mark.parametrize("older", [False, True])
def test_a_file_without_ids_is_appended_once(X, older):
    for name, rows in zip("abc", np.split(X, 3), strict=True):
        np.save(f"{name}.npy", rows)
    pairmine.import_data(["a.npy"] if older else ["b.npy", "a.npy"], "s")
    if older:
        manifest = json.loads(Path("s/manifest.json").read_text())
        del manifest["file_checksums"]
        Path("s/manifest.json").write_text(json.dumps(manifest))
    before = len(pairmine.open("s"))
    for again in (["a.npy"], ["c.npy", "a.npy"]):
        with pytest.raises(PairmineError, match="already has all the rows"):
            pairmine.import_data(again, "s", append=True)
    assert len(pairmine.import_data("c.npy", "s", append=True)) == before + 4
