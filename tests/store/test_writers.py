"""Files and folders as other programs write them."""

import base64
import csv
import gzip
import json
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import orc
from pyiceberg.catalog.sql import SqlCatalog
from typer.testing import CliRunner

import pairmine
from pairmine import PairmineError
from pairmine.cli import app

pytestmark = pytest.mark.usefixtures("here")

NUMBERS = [0, 1, 2] * 4
IDS = [f"r{k}" for k in range(12)]


def check(data, X, labels, /, **options):
    store = pairmine.open(data, **options)
    if "id" in store.column_names:
        store = store.select(np.argsort([IDS.index(name) for name in store.ids.to_pylist()]))
    np.testing.assert_allclose(store.to_numpy(), X, atol=1e-6)
    assert (store.column("label").to_pylist() if "label" in store.column_names else None) == labels
    return store


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("header", [False, True])
def test_an_index_or_a_label_without_a_name_is_no_dimension(X, y, header):
    X[:, -1] = 0  # a dead unit is still a dimension
    for index in (range(12), range(50, 26, -2), *[IDS] * (not header)):
        pd.DataFrame(X, index).to_csv("a.csv", header=header)
        check("a.csv", X, None)
        for labels in (y, sorted(NUMBERS)):
            pd.DataFrame(X, index).join(pd.Series(labels, index, name=8)).to_csv(
                "a.csv", header=header
            )
            check("a.csv", X, labels)


@pytest.mark.parametrize("form", [{"sep": ";", "decimal": ","}, {"lineterminator": ",\n"}])
def test_a_spreadsheets_matrix_without_a_header(X, form):
    pd.DataFrame(X).to_csv("a.csv", header=False, **form)
    check("a.csv", X, None)


def test_whole_numbers_without_a_header(X):
    codes = (X * 40).astype(np.int8)
    for index in (False, True):
        pd.DataFrame(codes).to_csv("a.csv", header=False, index=index)
        check("a.csv", codes, None)


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.csv.gz"])
@pytest.mark.parametrize(("between", "names"), [(",", ","), (" ", ","), (" ", " "), ("\t", None)])
def test_savetxt(X, name, between, names):
    header = names.join([*(f"emb_{k}" for k in range(8)), "label"]) if names else "Made today"
    np.savetxt(name, np.column_stack([X, NUMBERS]), delimiter=between, header=header)
    check(name, X, NUMBERS)


@pytest.mark.parametrize(("between", "corner"), [(",", ['""']), (" ", []), ("\t", [])])
def test_r_quotes_its_words_and_not_its_gaps(X, between, corner):
    for cells, meant in (
        (["0", "NA", "1"], [0, None, 1]),
        (['"NA"', "NA", '"EU"'], ["NA", None, "EU"]),
    ):
        lines = [[*corner, *(f'"V{k}"' for k in range(1, 9)), '"label"']]
        lines += [[f'"{k + 1}"', *map(str, row), cells[k % 3]] for k, row in enumerate(X)]
        write("a.txt", "".join(between.join(line) + "\n" for line in lines))
        check("a.txt", X, meant * 4)


@pytest.mark.parametrize("name", ["l.csv", "l.txt", "l.xlsx"])
@pytest.mark.parametrize("header", [None, "label", "x", "0"])
def test_a_lone_column_of_labels_with_or_without_a_header(X, y, name, header):
    np.save("a.npy", X)
    for labels in (y, NUMBERS, ["emu", "gnu", *y[2:]], [f"big {label}" for label in y]):
        save = pd.Series.to_excel if name == "l.xlsx" else pd.Series.to_csv
        save(pd.Series(labels, name=header), name, index=False, header=header is not None)
        check("a.npy", X, labels, labels=name)


def test_a_lone_column_whose_lines_end_in_a_separator(X, y):
    np.save("a.npy", X)
    write("l.csv", ",\n".join([*y, ""]))
    check("a.npy", X, y, labels="l.csv")


@pytest.mark.parametrize("first", ["label", "species"])
def test_a_header_does_not_stand_in_for_a_missing_label(X, y, first):
    np.save("a.npy", X)
    write("l.csv", "\n".join([first, *y[1:]]))
    with pytest.raises(PairmineError, match="12 embeddings but 11 rows"):
        pairmine.open("a.npy", labels="l.csv")


def as_json(make):
    return lambda frame, path: write(path, json.dumps(make(frame), indent=1))


LABEL_TABLES = [
    *((name, lambda f, path: f.to_csv(path, index=False)) for name in ("l.csv.gz", "l.csv.zip")),
    ("l.csv", lambda f, path: f.to_csv(path, index=False, header=False)),
    ("l.csv", lambda f, path: f.to_csv(path, quoting=csv.QUOTE_ALL)),
    ("l.txt", lambda f, path: f.to_csv(path, sep=" ", index=False, header=False)),
    ("l.feather", lambda f, path: f.reset_index(drop=True).to_feather(path)),
    ("l.xlsx", lambda f, path: f.to_excel(path, startrow=2, startcol=1, index=False)),
    *(
        ("l.json", lambda f, path, orient=orient: f.to_json(path, orient=orient))
        for orient in ("records", "columns", "split", "table")
    ),
    ("l.json", lambda f, path: f.set_index("id").to_json(path, orient="index")),
    ("l.json", lambda f, path: f.to_json(path, orient="records", lines=True)),
    ("l.json", as_json(lambda f: dict(zip(f.id, f.label, strict=True)))),
    ("l.json", as_json(lambda f: f.to_dict("list") | {"classes": ["a", "b"]})),
    ("parts", lambda f, path: f.to_parquet(path, partition_cols=["label"], index=False)),
]


@pytest.mark.parametrize(("name", "save"), LABEL_TABLES)
def test_tables_of_labels(X, y, table, name, save):
    pq.write_table(table.drop_columns("label"), "a.parquet")
    save(pd.DataFrame({"id": IDS, "label": y})[::-1], name)
    check("a.parquet", X, y, labels=name)


@pytest.mark.parametrize(("encoding", "between"), [("utf-16", "\t"), ("cp1252", ";")])
def test_the_encoding_that_the_message_names_reads_excels_text(X, encoding, between):
    labels = ["café", "thé"] * 6
    pd.DataFrame(X).to_csv("a.csv", index=False)
    pd.DataFrame({"label": labels, "n": 1}).to_csv("l.txt", sep=between, encoding=encoding)
    with pytest.raises(PairmineError, match=f"--encoding {encoding}"):
        pairmine.open("a.csv", labels="l.txt")
    check("a.csv", X, labels, labels="l.txt", encoding=encoding)
    line = f"info a.csv --labels l.txt --encoding {encoding} --json"
    assert json.loads(CliRunner().invoke(app, line).stdout)["classes"] == {"café": 6, "thé": 6}
    with pytest.raises(PairmineError, match="no encoding 'excel'"):
        pairmine.open("a.csv", labels="l.txt", encoding="excel")


@pytest.mark.parametrize(
    ("matrix", "column"),
    [
        ("{}_features.npy", "{}_labels.npy"),
        ("X_{}.npy", "y_{}.npy"),
        ("{}/embeddings.npy", "{}/labels.txt"),
        ("features/{}.npy", "labels/{}.npy"),
        ("{}_clip_512.npy", "{}_labels.csv"),
        ("{}.npy", "{}.csv"),
        ("{}_feats.pt", "{}_targets.pt"),
    ],
)
def test_a_folder_of_splits_with_their_labels(X, matrix, column):
    savers = {
        ".npy": np.save,
        ".pt": lambda path, array: torch.save(torch.tensor(array), path),
        ".txt": lambda path, array: np.savetxt(path, array, "%d"),
        ".csv": lambda path, array: pd.DataFrame({"label": array}).to_csv(path, index=False),
    }
    labels = np.random.default_rng(0).integers(3, size=12)
    for split, span in (("train", slice(6)), ("test", slice(6, 12))):
        for pattern, array in ((matrix, X), (column, labels)):
            (path := Path("data", pattern.format(split))).parent.mkdir(parents=True, exist_ok=True)
            savers[path.suffix](path, array[span])
    write("data/config.json", '{"model": "clip"}')
    for store in (pairmine.open("data"), pairmine.import_data("data", "store")):
        np.testing.assert_array_equal(store.split("train").to_numpy(), X[:6])
        assert store.column("label").to_pylist() == [*labels[6:], *labels[:6]]


def test_numbered_shards_with_their_labels_ids_and_attributes(X, y):
    Path("data").mkdir()
    for name, values in {"emb": X, "labels": y, "ids": IDS, "site": NUMBERS}.items():
        for number, part in enumerate(np.split(np.array(values), 3)):
            np.save(f"data/{name}_{number}.npy", part)
    assert check("data", X, y).column("site").to_pylist() == NUMBERS


def test_splits_in_one_npz(X, y):
    np.savez("a.npz", X_train=X[:8], y_train=y[:8], X_test=X[8:], y_test=y[8:])
    assert check("a.npz", X, y).split("test").rows.tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize(
    "pattern", ["{}-00000-of-00001-9f3e.parquet", "{}/0.parquet", "X_{}.parquet"]
)
def test_two_test_sets_stay_apart(table, pattern):
    for k, split in enumerate(["train", "test_id", "test_ood"]):
        (path := Path("data", pattern.format(split))).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table[4 * k : 4 * k + 4], path)
    assert pairmine.info("data")["splits"] == {"train": 4, "test_id": 4, "test_ood": 4}


def test_parts_of_one_test_set_stay_together(table):
    Path("data").mkdir()
    for k, name in enumerate(["train_cats", "train_dogs", "test_cats", "test_dogs"]):
        pq.write_table(table[3 * k : 3 * k + 3], f"data/{name}.parquet")
    write("data/sample_submission.csv", "id,label\nr0,cat\n")
    assert pairmine.info("data")["splits"] == {"train": 6, "test": 6}


def encoded(row, dtype="<f4"):
    return base64.b64encode(row.astype(dtype).tobytes()).decode()


RECORDS = {
    "base64": lambda row: {"embedding": encoded(row)},
    "batch": lambda row: {
        "response": {"body": {"data": [{"index": 0, "embedding": encoded(row)}]}}
    },
    "values": lambda row: {"values": row.tolist(), "metadata": {"id": "other"}},
    "quoted": lambda row: {"embedding": list(map(str, row))},
    "dense": lambda row: {"features": {"type": 1, "values": row.tolist()}},
    "sparse": lambda row: {
        "features": {"type": 0, "size": 8, "indices": [*range(7)], "values": row[:7].tolist()}
    },
}


@pytest.mark.parametrize("form", RECORDS)
def test_records_of_embedding_services_and_spark(X, y, form):
    X[:, 7] = 0
    rows = [{"id": IDS[k], "payload": {"label": y[k]}, **RECORDS[form](X[k])} for k in range(12)]
    write("a.jsonl", "\n".join(map(json.dumps, rows)))
    write("a.json", json.dumps({"object": "list", "data": rows}))
    for name in ("a.jsonl", "a.json"):
        check(name, X, y)


@pytest.mark.parametrize("dtype", ["<f2", "<f8"])
def test_base64_of_another_type_is_refused(X, dtype):
    rows = np.tile(X.astype(float) / 37, 8)
    write("a.jsonl", "\n".join(json.dumps({"embedding": encoded(row, dtype)}) for row in rows))
    with pytest.raises(PairmineError, match="base64 of float32"):
        pairmine.open("a.jsonl")


def test_json_of_vectors_alone(X):
    for document in (X.tolist(), dict(zip(IDS, X.tolist(), strict=True))):
        write("a.json", json.dumps(document))
        check("a.json", X, None)


@pytest.mark.parametrize("suffix", [".snappy.parquet", "", ".orc", ".json.gz"])
def test_sparks_partitions(table, X, suffix):
    labels = ["train", "a/b", None] * 4
    for k, folder in enumerate(["train", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]):
        part = table.drop_columns("label").take([*range(k, 12, 3)])
        write(f"data/label={folder}/.part-0{suffix}.crc", "crc")
        path = Path(f"data/label={folder}/part-0{suffix}")
        if suffix == ".json.gz":
            path.write_bytes(gzip.compress("\n".join(map(json.dumps, part.to_pylist())).encode()))
        else:
            (orc if suffix == ".orc" else pq).write_table(part, path)
    write("data/_temporary/0/task/part-1", "")
    with pytest.raises(PairmineError, match="has not finished"):
        pairmine.open("data")
    write("data/_SUCCESS", "")
    assert "split" not in check("data", X, labels).column_names
    np.save("l.npy", NUMBERS)
    with pytest.raises(PairmineError, match="no ids to join by"):
        pairmine.open("data", labels="l.npy")


@pytest.mark.parametrize("partition_by", [None, ["label"]])
def test_a_delta_table_at_its_newest_version(table, X, y, partition_by):
    y = [f"a {label}%" for label in y]
    table = table.set_column(1, "label", [y])
    deltalake.write_deltalake("lake", table[::-1], partition_by=partition_by)
    deltalake.write_deltalake("lake", table[:8], mode="overwrite")
    check("lake", X[:8], y[:8])
    deltalake.DeltaTable("lake").create_checkpoint()
    Path("lake/_delta_log", f"{0:020}.json").unlink()
    deltalake.write_deltalake("lake", table[8:], mode="append")
    deltalake.DeltaTable("lake").delete("id = 'r0'")
    check("lake", X[1:], y[1:])
    Path("lake/_delta_log", f"{2:020}.json").unlink()
    with pytest.raises(PairmineError, match="lacks version 2"):
        pairmine.open("lake")


def test_delta_column_mapping_and_deletion_vectors(table, X, y):
    physical = {name: f"col-{k}" for k, name in enumerate(table.column_names)}
    fields = [
        {"name": name, "metadata": {"delta.columnMapping.physicalName": stored}}
        for name, stored in physical.items()
    ]
    actions = [
        {"metaData": {"schemaString": json.dumps({"fields": fields})}},
        {"add": {"path": "a.parquet"}},
    ]
    write(f"lake/_delta_log/{0:020}.json", "\n".join(map(json.dumps, actions)))
    pq.write_table(table.rename_columns(physical), "lake/a.parquet")
    check("lake", X, y)
    marked = {"add": {"path": "a.parquet", "deletionVector": {"cardinality": 1}}}
    write(f"lake/_delta_log/{1:020}.json", json.dumps(marked))
    with pytest.raises(PairmineError, match="deletion vectors"):
        pairmine.open("lake")


@pytest.mark.filterwarnings("ignore")
def test_an_iceberg_table_that_was_changed_and_moved(here, table, X, y):
    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=f"file://{here}/house")
    catalog.create_namespace("n")
    table = table.rename_columns({"label": "kind"})
    lake = catalog.create_table("n.t", table.schema)
    lake.append(table[::-1])
    lake.overwrite(table[:8])
    lake.append(table[8:])
    lake.delete("id = 'r0'")
    with lake.update_schema() as change:
        change.rename_column("kind", "label")
    Path("house/n/t").rename("lake")
    check("lake", X[1:], y[1:])
