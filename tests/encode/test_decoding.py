import numpy as np
import pytest
from PIL import Image

import pairmine
from pairmine import PairmineError


def test_broken_images_are_named_and_the_others_stay_aligned(
    tmp_path, draw, clip, plain_clip, caplog
):
    root = draw(tmp_path / "in", "a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg", "c/5.jpg")
    whole = (root / "a/2.jpg").read_bytes()
    (root / "a/2.jpg").write_bytes(whole[: len(whole) * 3 // 4])
    (root / "b/3.jpg").write_bytes(b"")
    store = pairmine.embed(root, tmp_path / "store", model=clip)
    good = ["a/1.jpg", "b/4.jpg", "c/5.jpg"]
    assert store.table(["id", "label"]).to_pydict() == {"id": good, "label": ["a", "b", "c"]}
    assert store.to_numpy() == pytest.approx(plain_clip([root / g for g in good]), abs=1e-5)
    assert list(store.skipped) == [str(root / "a/2.jpg"), str(root / "b/3.jpg")]
    assert "2.jpg" in caplog.text and "3.jpg': the file is empty" in caplog.text


def test_rows_of_a_table_without_a_usable_file_are_skipped(tmp_path, draw, clip):
    draw(tmp_path, "a.png")
    Image.new("RGB", (1000, 1)).save(tmp_path / "strip.png")
    (tmp_path / "t.csv").write_text("path,label\ngone.png,1\n,2\nstrip.png,3\na.png,4\n")
    store = pairmine.embed(tmp_path / "t.csv", tmp_path / "store", model=clip)
    assert store.column("label").to_pylist() == [4]
    assert len(store.skipped) == 3


def test_nothing_readable_leaves_nothing_behind(tmp_path, clip):
    (tmp_path / "a.jpg").write_text("<html>")
    with pytest.raises(PairmineError, match="None of the 1 images"):
        pairmine.embed(tmp_path / "a.jpg", tmp_path / "store", model=clip)
    assert not list(tmp_path.glob("store*"))


def test_every_form_of_one_picture_embeds_alike(tmp_path, draw, clip):
    upright = Image.open(draw(tmp_path, "source.png") / "source.png")
    (root := tmp_path / "in").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.save(root / "upright.png")
    upright.rotate(90, expand=True).save(root / "sideways.png", exif=exif)
    upright.convert("RGBA").save(root / "rgba.png")
    upright.convert("CMYK").save(root / "cmyk.tif")
    upright.quantize().save(root / "palette.png")
    upright.quantize().convert("RGB").save(root / "quantized.png")
    grey = np.asarray(upright.convert("L"))
    Image.fromarray(grey).save(root / "grey.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(root / "deep.png")
    Image.fromarray(grey / np.float32(255)).save(root / "float.tif")
    Image.new("RGB", (9, 9), "white").save(root / "white.png")
    Image.new("RGBA", (9, 9), (9, 200, 9, 0)).save(root / "clear.png")

    store = pairmine.embed(root, tmp_path / "store", model=clip)
    stems = [name.split(".")[0] for name in store.ids.to_pylist()]
    rows = dict(zip(stems, store.to_numpy(), strict=True))
    alike = dict.fromkeys(("sideways", "rgba", "cmyk"), "upright")
    alike |= {"palette": "quantized", "deep": "grey", "float": "grey", "clear": "white"}
    for form, original in alike.items():
        assert rows[form] == pytest.approx(rows[original], abs=1e-5), form
    assert rows["deep"] != pytest.approx(rows["white"], abs=1e-2)
