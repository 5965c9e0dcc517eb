"""Tables as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pairmine
from pairmine import PairmineError
from pairmine.store import tables

pytestmark = pytest.mark.usefixtures("here")

CLEAN = {"id": ["007", "8", "9"], "label": ["NA", "None", "a b"], "n": [1, None, 3]}


def saved(text, name="a.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [
        "id,label,n\n007,NA,1\n8,None,\n9,a b,3\n",
        "\ufeffid;label;n\r\n007;NA;1\r\n8;None;\r\n9;a b;3",
        "id\tlabel\tn\r007\tNA\t1.0\r8\tNone\t\r9\ta b\t3.0\r",
        "Shoes, exported today\n\nid;label;n\n007;NA;1\n;;\n8;None;\n\n9;a b;3\n  \n",
        "Shoes,,,\n,,,\nid,label,n,\n007,NA,1,\n8,None,,\n9,a b,3,\n",
        'sep=,\n"id", "label", n \n"007", NA ,1\n8,None,\nid,label,n\n9,"a b",3\n',
    ],
)
def test_each_way_of_saving_gives_the_clean_table(text):
    assert tables.read_table(saved(text)).to_pydict() == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\n1,a\n2,b,c\n3,d\n", "line 3 .* does not fit the header on line 1"),
        ("id,label\n1,a\n2,b\nTotal: 2\n", "line 4"),
        ("id,n\n1,5\n2,6\nTotal,11\n", "line 4 is a total"),
        ('id,label\n1,"a\n2,b\n', "quotes"),
        ("id,label,label\n1,a,b\n", "several columns are called 'label'"),
        ("id,label\n1,café\n".encode("cp1252"), "UTF-8"),
        ("id,label\n1,a\n".encode("utf-16"), "UTF-8"),
        ("\n\n", "empty"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(text, cause):
    with pytest.raises(PairmineError, match=rf"a\.csv.*{cause}"):
        tables.read_table(saved(text))


def test_a_lone_column_keeps_its_gaps_and_quoted_commas():
    labels = ["a", None, "tench, Tinca tinca", "b"]
    pd.DataFrame({"label": labels}).to_csv("a.csv", index=False)
    assert tables.read_table(Path("a.csv")).to_pydict() == {"label": labels}


def test_a_column_is_typed_by_all_its_cells(monkeypatch):
    monkeypatch.setattr(tables, "PIECE_ROWS", 2)
    store = pairmine.open(saved("ID,Label,Embedding\n1,1,1 2\n2,2,3 4\n007,NA,5 6\n"))
    assert store.table().to_pydict() == {"id": ["1", "2", "007"], "label": [1, 2, None]}
    assert store.to_numpy().tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, np.array, list, tuple, repr, lambda row: ",".join(map(str, row))]
)
def test_cells_as_pandas_writes_them(X, y, form):
    frame = pd.DataFrame({"embedding": [form(row) for row in X], "label": y})
    frame.to_csv("a.csv")
    store = pairmine.open("a.csv")
    np.testing.assert_allclose(store.to_numpy(), X, atol=1e-7)
    assert store.column("label").to_pylist() == y


def test_cells_shortened_by_numpy_are_refused_by_row():
    pd.DataFrame({"id": ["a", "b"], "embedding": list(np.ones((2, 1024)))}).to_csv("a.csv")
    for skip in (False, True):
        with pytest.raises(PairmineError, match=r"id 'a' \(row 0\) was shortened with '\.\.\.'"):
            pairmine.open("a.csv", skip_invalid=skip)


@pytest.mark.parametrize("cell", ["[1 + 1, 2]", "0,5 0,25", "[1, 2", "[[1], [2]]", "print(1)"])
def test_other_cells_are_neither_evaluated_nor_guessed_at(cell):
    with pytest.raises(PairmineError, match=r"row 1 holds .* not a number"):
        pairmine.open(saved(f'id,embedding\n1,"[1, 2]"\n2,"{cell}"\n'.replace("id,", "n,")))


@pytest.mark.parametrize("prefix", ["", "emb_", "f"])
def test_one_column_for_each_value(X, y, prefix):
    frame = pd.DataFrame(X).add_prefix(prefix).assign(label=y, attr1=1, attr2=2)
    frame.to_csv("a.csv")
    frame[frame.columns[::-1]].to_parquet("a.parquet")
    for name in ("a.csv", "a.parquet"):
        store = pairmine.open(name)
        np.testing.assert_array_equal(store.to_numpy().astype(np.float32), X)
        assert store.table(["label", "attr2"]).to_pydict() == {"label": y, "attr2": [2] * 12}


def test_two_numbered_attributes_are_not_taken_for_an_embedding():
    path = saved("label,attr1,attr2\na,1,2\n")
    with pytest.raises(PairmineError, match="--embedding-column"):
        pairmine.open(path)
    assert pairmine.open(path, embedding_column="attr").to_numpy().tolist() == [[1, 2]]


def test_decimal_commas_are_read_but_thousands_are_refused():
    assert pairmine.open(saved("label;emb_0;emb_1\na;0,5;1,5\n")).to_numpy().tolist() == [
        [0.5, 1.5]
    ]
    with pytest.raises(PairmineError, match=r"'emb_0' must hold numbers.*1\.000,5"):
        pairmine.open(saved("label;emb_0;emb_1\na;1.000,5;1,5\n"))


def test_a_bare_matrix(X):
    X[0, :2] = 0, 1e-5
    np.savetxt("a.tsv", X, "%.9g", "\t")
    np.testing.assert_array_equal(pairmine.open("a.tsv").to_numpy().astype(np.float32), X)


def test_json_lines_keep_text_and_late_keys(X, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_ROWS", 5)
    frame = pd.DataFrame(
        {"id": [f"{k:03}" for k in range(12)], "label": "2020-01-01", "embedding": list(X)}
    )
    text = frame.to_json(orient="records", lines=True)
    late = '\n{"id": 8, "label": "NA", "embedding": [1, 2, 3, 4, 5, 6, 7, 8], "note": true}\n'
    store = pairmine.open(saved("\ufeff" + text + late.replace("8,", '"8",', 1), "a.jsonl"))
    np.testing.assert_allclose(store.to_numpy()[:12], X, atol=1e-7)
    assert store.table()[11:].to_pylist() == [
        {"id": "011", "label": "2020-01-01", "note": None},
        {"id": "8", "label": "NA", "note": True},
    ]


def test_a_bad_json_line_is_named():
    with pytest.raises(PairmineError, match="line 2 is not a JSON object"):
        pairmine.open(saved('{"embedding": [1]}\n[1]\n', "a.jsonl"))
