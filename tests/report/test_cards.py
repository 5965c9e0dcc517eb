import tarfile
from io import BytesIO

import numpy as np
import pyarrow as pa
import pytest
from PIL import ExifTags, Image

from pairmine.report import cards
from pairmine.store import Store, Vectors


def cards_of(**columns):
    count = len(next(iter(columns.values())))
    store = Store(Vectors([np.ones((count, 2))]), pa.table({"label": [0] * count, **columns}))
    made, notes = cards.make_cards(store, np.arange(count), list(columns))
    return list(made.values()), notes


@pytest.fixture
def noise(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2, (320, 160, 3), np.uint8) * 255
    Image.fromarray(pixels).save(tmp_path / "noise.jpg", comment="x" * 60_000)
    return tmp_path / "noise.jpg"


def test_thumbnails_are_small_and_keep_their_shape(noise):
    (card,), notes = cards_of(path=[str(noise)])
    assert Image.open(BytesIO(card.jpeg)).size == (80, 160)
    assert len(card.jpeg) < 20_000 and not notes


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_large_photograph_is_shown_upright(tmp_path, mode):
    photo, exif = Image.new("RGB", (2800, 1400), "white"), Image.Exif()
    photo.paste("black", (0, 0, 1400, 1400))
    exif[ExifTags.Base.Orientation] = 6  # its left edge belongs at the top
    photo.convert(mode).save(tmp_path / "photo.jpg", exif=exif)
    (card,), _ = cards_of(path=[str(tmp_path / "photo.jpg")])
    pixels = np.asarray(Image.open(BytesIO(card.jpeg)))
    assert pixels.shape == (160, 80, 3) and pixels[:70].max() < 10 and pixels[90:].min() > 245


def test_bad_images_are_counted_and_shown_by_id(noise, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(noise.read_bytes()[:-5000])
    bad = [str(tmp_path / name) for name in ("gone.jpg", "cut.jpg", "", "x" * 999, "a\0b")]
    made, (note,) = cards_of(path=[*bad, None, str(noise)])
    assert [card.id for card in made if card.jpeg] == [6]
    assert note.endswith("shown by id: 6.")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_images_are_read_from_tars(noise, tmp_path, mode):
    shard = str(tmp_path / "shard.tar")
    with tarfile.open(shard, mode) as archive:
        archive.add(noise, "a.jpg")
    made, _ = cards_of(shard=[shard, shard, str(noise)], member=["a.jpg", "gone.jpg", "a.jpg"])
    assert [bool(card.jpeg) for card in made] == [True, False, False]


def test_caps_are_reported(noise, monkeypatch):
    monkeypatch.setattr(cards, "MOST_SECONDS", 0)
    (card,), notes = cards_of(path=[str(noise)], a=[1], b=[2], c=[3])
    assert card.jpeg is None and len(card.attributes) == 3
    assert "Reading stopped" in notes[0] and "3 of their 4 attributes" in notes[1]
