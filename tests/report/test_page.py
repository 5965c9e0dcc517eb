import re
from copy import copy
from dataclasses import replace

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine.report import page, plots


def words(html):
    return " ".join(re.sub(r"<[^>]*>", "", html.partition("<body>")[2]).split())


def run_on(X, labels, **options):
    return pairmine.run(pairmine.as_store(X, labels), **options)


def test_a_run_writes_the_page_and_names_it(planted):
    html = (planted.out / "report.html").read_text(encoding="utf-8")
    assert html == planted.run.page.html
    assert str(planted.out / "report.html") in repr(planted.run)
    assert "likely_conflicts.parquet" in pairmine.info(planted.out)["contents"]
    worst = planted.run.report.model.worst_group
    for fact in (
        "holds a shortcut",
        "fitted model's chance",
        "1 (exact search)",
        f"{100 * worst.accuracy:.1f} {100 * worst.low:.1f}\N{EN DASH}{100 * worst.high:.1f}",
    ):
        assert fact in words(html)
    assert str(planted.data.parent) not in html


def test_exported_conflicts_are_the_planted_ones(planted):
    table = pq.read_table(planted.out / "likely_conflicts.parquet")
    rows = table["row"].to_numpy()
    assert planted.conflicts[rows].all() and len(rows) >= 35 and rows.min() >= 100
    assert set(table["ranked_by"].to_pylist()) == {"chance"}
    assert table["id"][0].as_py().endswith(f">{rows[0]}")
    assert (np.diff(table["score"]) <= 0).all()


def test_a_copy_with_another_label_is_exported(planted):
    first = pq.read_table(planted.out / "likely_label_errors.parquet").to_pylist()[0]
    assert (first["row"], first["other_row"], first["reason"]) == (502, 503, "near_identical")
    assert [first["label"], first["other_label"]] == planted.labels


def test_rows_that_the_model_doubts_are_exported_and_shown(planted):
    chances = {"row": [110, 121, 130], "conflicting": [0, 0, 0.9], "mislabelled": [0.6, 0.8, 0.1]}
    model = copy(planted.run.model)
    model.model_ = replace(model.model_, conflicts=pa.table(chances))
    doubting = replace(planted.run.page, model=model)
    assert doubting.conflicts["row"].to_pylist() == [130]
    assert doubting.label_errors.select(["row", "reason", "other_row"]).to_pydict() == {
        "row": [502, 121, 110],
        "reason": ["near_identical", "like_another_class", "like_another_class"],
        "other_row": [503, None, None],
    }
    assert "like another class 2 of 2" in words(doubting.html)


@pytest.mark.parametrize("method", ["paper", "linear"])
def test_other_methods_rank_by_mined_pairs(planted, method):
    result = pairmine.run(planted.data, method=method, steps=5)
    table, text = result.page.conflicts, words(result.page.html)
    assert set(table["ranked_by"].to_pylist()) == {"mined_pairs"}
    assert planted.conflicts[table["row"].to_numpy()].mean() > 0.9
    assert result.page.label_errors["row"].to_pylist() == [502]
    assert "ranked by how many mined pairs" in text
    assert "the groups are the classes" in text
    assert ("W is the identity" in text) == (method == "linear")


def test_thresholds_and_margins_are_marked(planted, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "_draw_mark", lambda _, mark, *__: drawn.append(mark[:3]))
    settings = {"push_above": 0.95, "pull_below": 0.9, "push_to": 0.5, "pull_to": 0.97}
    assert pairmine.run(planted.data, method="paper", steps=1, **settings).page.html
    assert drawn == [
        ("push above", 0.95, 0),
        ("pull below", 0.9, 0),
        ("push to", 0.5, 1),
        ("pull to", 0.97, 1),
    ]


def test_nothing_is_drawn_until_it_is_shown(planted, monkeypatch):
    monkeypatch.setattr(page.Page, "_contents", lambda _: 1 / 0)
    result = pairmine.run(planted.data, method="linear")
    assert "report.html" not in repr(result)
    with pytest.raises(ZeroDivisionError):
        result._repr_html_()


def test_many_classes_and_huge_labels_are_capped(monkeypatch):
    monkeypatch.setattr(page, "MOST_PAIRS_READ", 100)
    labels = pa.array([f"{k % 60}" + "x" * 50_000 for k in range(300)])
    X = np.random.default_rng(0).normal(size=(300, 8))
    with matplotlib.rc_context({"text.usetex": True}):
        html = run_on(X, labels, method="linear").page.html
    assert len(html) < 1_000_000
    for cap in ("6 most confused of", "40 worst groups", "50 of 60 classes", "closest 100 pairs"):
        assert cap in words(html)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(10), {"method": "linear", "push_above": 0.5}, "No pair was mined."),
        (np.ones((10, 1)), {"method": "paper", "steps": 1}, "apart from the near-identical rows"),
    ],
)
def test_degenerate_data_still_gets_a_page(X, options, message, tmp_path):
    rows = {"embedding": list(X), "label": np.arange(10) % 2, "split": ["train"] * 8 + ["test"] * 2}
    pairmine.run(pa.table(rows), tmp_path / "out", **options)
    assert message in words((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert len(pq.read_table(tmp_path / "out/likely_conflicts.parquet")) == 0
