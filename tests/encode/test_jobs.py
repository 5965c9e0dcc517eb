import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax
from sklearn.preprocessing import normalize
from typer.testing import CliRunner

import pairmine
from pairmine import PairmineError
from pairmine.cli import app
from pairmine.encode.prompts import class_prompts

pytestmark = pytest.mark.slow
PROMPTS = {"red": ["a red thing", "crimson"], "blue": ["the sky"]}


def cli(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def fitted(tmp_path, colours, clip):
    store = pairmine.embed(colours, tmp_path / "store", model=clip)
    return pairmine.Debiaser("paper", steps=5, learning_rate=0.05).fit(store)


def test_commands_from_images_to_predictions(tmp_path, colours, draw, clip):
    out = tmp_path / "out"
    text = cli("run", colours, "-o", out, "--model", clip, "--method", "linear")
    assert "encoded now: 22" in text and "out.embeddings" in text
    facts = json.loads(cli("embed", colours, "-o", tmp_path / "out.embeddings", "--json"))
    assert (facts["encoded_now"], facts["splits"]) == (0, {"test": 6, "train": 16})

    new = draw(tmp_path / "new", "a.png", "b-red.png")
    cli("predict", out / "model", new, "-o", tmp_path / "p.parquet")
    table = pq.read_table(tmp_path / "p.parquet", columns=["id", "prediction"])
    assert table.to_pydict() == {"id": ["a.png", "b-red.png"], "prediction": ["blue", "red"]}

    (tmp_path / "prompts.txt").write_text("a {} thing\n")
    text = cli("eval", out / "model", colours, "--prompts", tmp_path / "prompts.txt")
    assert "zero-shot" in text and "cosine rule" in text
    assert "encoded now: 6" in text  # the test split alone


def test_embeddings_outlive_a_failed_run(tmp_path, colours, clip):
    with pytest.raises(PairmineError, match="nothing to train on"):
        pairmine.run(colours, tmp_path / "out", model=clip, push_above=1)
    result = pairmine.run(colours, tmp_path / "out", model=clip, method="linear")
    assert result.model.info_["encoder"] == pairmine.open(tmp_path / "out.embeddings").encoder
    assert not any("encoded now" in note for note in result.report.notes)


def test_a_benchmark_is_scored_by_its_own_groups(tmp_path, draw, clip):
    train = [f"1pct/align/{c}/{k}_{c}_{c}.png" for c in (0, 1) for k in range(6)]
    test = [f"test/9_{c}_{g}.png" for c in (0, 1) for g in (0, 1)]
    root = draw(tmp_path / "bffhq", *train, "1pct/conflict/0/7_0_1.png", *test)
    result = pairmine.run(root, model=clip, method="linear")
    assert len(result.pairs.push) > 0
    for report in (result.report, pairmine.evaluate(result.model, root)):
        groups = [(*score.group.values(), score.count) for score in report.model.groups]
        assert groups == [(0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 1)]


def test_the_cosine_rule_projects_images_and_not_prompts(tmp_path, colours, fitted, plain_clip):
    test = pairmine.open(tmp_path / "store").split("test")
    x = normalize(plain_clip(test.column("path").to_pylist()))
    means = [normalize(plain_clip(texts=PROMPTS[c])).mean(axis=0) for c in ("blue", "red")]
    before, after = (normalize(rows) @ normalize(means).T for rows in (x, x @ fitted.W_.T))
    assert not np.allclose(before, after, atol=1e-2)

    pairmine.predict(fitted, colours, tmp_path / "p.parquet", split="test", prompts=PROMPTS)
    table = pq.read_table(tmp_path / "p.parquet").to_pydict()
    assert table["prediction"] == [("blue", "red")[k] for k in after.argmax(axis=1)]
    assert table["probability"] == pytest.approx(softmax(100 * after, axis=1).max(axis=1), abs=1e-3)

    report = pairmine.evaluate(fitted, test, prompts=PROMPTS)
    for scores, cosines in ((report.zero_shot, before), (report.cosine, after)):
        hits = (cosines.argmax(axis=1) == test.labels).reshape(2, 3).mean(axis=1)
        assert [score.accuracy for score in scores.groups] == pytest.approx(hits)
    assert report.to_dict()["prompts"] == PROMPTS


def test_new_images_need_the_same_encoder(colours, fitted, other_clip):
    with pytest.raises(PairmineError, match="differs in its weights"):
        pairmine.evaluate(fitted, colours, encoder=other_clip)


def test_embeddings_from_elsewhere_need_their_encoder_named(tmp_path, colours, clip):
    train = pairmine.embed(colours, tmp_path / "store", model=clip, split="train")
    model = pairmine.Debiaser("linear").fit(train.to_numpy(), train.column("label").to_pylist())
    with pytest.raises(PairmineError, match="--encoder"):
        pairmine.evaluate(model, colours)
    assert pairmine.evaluate(model, colours, encoder=clip).model.overall.accuracy == 1


def test_prompts_need_a_text_tower(tmp_path, colours, vit):
    store = pairmine.embed(colours, tmp_path / "store", model=vit)
    with pytest.raises(PairmineError, match="cannot embed text"):
        pairmine.evaluate(pairmine.Debiaser("linear").fit(store), store, prompts=PROMPTS)


def test_predictions_never_replace_the_table_of_paths(tmp_path, fitted):
    pq.write_table(
        pairmine.open(tmp_path / "store").table(["path"]), file := tmp_path / "t.parquet"
    )
    assert pairmine.predict(fitted, file, tmp_path / "p.parquet") == 22
    with pytest.raises(PairmineError, match="input"):
        pairmine.predict(fitted, file, file, overwrite=True)
    assert pq.read_table(file).column_names == ["path"]


def test_validation_images_use_the_same_encoder(tmp_path, colours, draw, clip):
    val = draw(tmp_path / "more", *(f"{c}/{k}.png" for c in ("blue", "red") for k in range(3)))
    result = pairmine.run(colours, model=clip, method="linear", val=val)
    stores = [pairmine.open(path) for path in (tmp_path / "cache/embeddings").iterdir()]
    assert sorted(map(len, stores)) == [6, 22]
    assert [store.encoder for store in stores] == [result.model.info_["encoder"]] * 2


def test_image_options_are_refused_for_embeddings(tmp_path, fitted):
    with pytest.raises(PairmineError, match="--model is for images"):
        pairmine.run(tmp_path / "store", model="siglip")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", '{"1": ["a 1", "the 1"], "0": ["a 0", "the 0"]}'),
        ("p.csv", "Label;Prompt\n1;a 1\n0;a 0\n1;the 1\n0;the 0\n"),
        ("p.txt", "\ufeffa {}\r\n\r\nthe {}\r\n"),
    ],
)
def test_prompt_files(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    prompts = class_prompts(tmp_path / name, [0, 1])
    assert list(prompts.items()) == [("0", ["a 0", "the 0"]), ("1", ["a 1", "the 1"])]


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"a": "x", "c": "y"}, "Missing: 'b'; unknown: 'c'"),
        ({"a": "x", "b": []}, "classes 'b' a text"),
        (["a photo of an a", "a photo of a b"], "where the class goes"),
    ],
)
def test_prompts_that_do_not_fit_the_classes(prompts, message):
    with pytest.raises(PairmineError, match=message):
        class_prompts(prompts, ["a", "b"])
