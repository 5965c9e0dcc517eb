import shutil

import pytest

import pairmine
from pairmine import PairmineError
from pairmine.encode import cache
from pairmine.encode.precision import Inference

pytestmark = pytest.mark.slow


def assert_right(store, plain_clip):
    expected = plain_clip(store.column("path").to_pylist())
    assert store.to_numpy() == pytest.approx(expected, abs=1e-5)


def interrupt_second_batch(monkeypatch, before=lambda: None):
    real = Inference.__call__

    def call(self, pixels):
        if self.batches == 1:
            before()
            monkeypatch.setattr(Inference, "__call__", real)
            raise KeyboardInterrupt
        return real(self, pixels)

    monkeypatch.setattr(Inference, "__call__", call)


@pytest.mark.parametrize(("damaged", "left"), [(False, 6), (True, 22)])
def test_an_interrupted_run_resumes(
    tmp_path, colours, clip, plain_clip, monkeypatch, damaged, left
):
    interrupt_second_batch(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        pairmine.embed(colours, tmp_path / "store", model=clip)
    assert not (tmp_path / "store").exists()
    if damaged:
        next(tmp_path.glob(".store.partial/*/*.safetensors")).write_bytes(b"")
    store = pairmine.embed(colours, tmp_path / "store", model=clip)
    assert (len(store), store.encoded) == (22, left)
    assert_right(store, plain_clip)
    assert [path.name for path in tmp_path.glob("*store*")] == ["store"]


def test_work_is_on_disk_before_the_run_ends(tmp_path, colours, clip, monkeypatch):
    """So a killed process, which runs no clean-up, can be resumed too."""
    monkeypatch.setattr(cache, "SAVE_SECONDS", 0)
    interrupt_second_batch(monkeypatch, lambda: shutil.copytree(tmp_path / "a", tmp_path / "b"))
    with pytest.raises(KeyboardInterrupt):
        pairmine.embed(colours, tmp_path / "a/store", model=clip)
    assert pairmine.embed(colours, tmp_path / "b/store", model=clip).encoded == 6


def test_another_model_does_not_resume_from_it(tmp_path, colours, clip, other_clip, monkeypatch):
    interrupt_second_batch(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        pairmine.embed(colours, tmp_path / "store", model=clip)
    assert pairmine.embed(colours, tmp_path / "store", model=other_clip).encoded == 22


def test_only_new_and_changed_images_are_encoded(tmp_path, colours, draw, clip, plain_clip):
    pairmine.embed(colours, tmp_path / "store", model=clip)
    draw(colours, "test/blue/new.png", "train/red/0.png")
    store = pairmine.embed(colours, tmp_path / "store")
    assert (len(store), store.encoded) == (23, 2)
    assert_right(store, plain_clip)
    (tmp_path / "store/index").mkdir()
    assert pairmine.embed(colours, tmp_path / "store").encoded == 0
    assert (tmp_path / "store/index").exists()


def test_rows_are_dropped_only_when_told(tmp_path, colours, clip, plain_clip):
    pairmine.embed(colours, tmp_path / "store", model=clip)
    (colours / "train/red/0.png").write_bytes(b"")
    with pytest.raises(PairmineError, match=r"train/red/0\.png.*--overwrite"):
        pairmine.embed(colours, tmp_path / "store")
    assert len(pairmine.open(tmp_path / "store")) == 22
    (colours / "train/red").rename(colours / "train/pink")
    store = pairmine.embed(colours, tmp_path / "store", overwrite=True)
    assert (len(store), store.encoded) == (21, 0)
    assert store.classes.tolist() == ["blue", "pink", "red"]
    assert_right(store, plain_clip)


def test_the_encoder_changes_only_when_told(tmp_path, colours, clip, other_clip):
    pairmine.embed(colours, tmp_path / "store", model=clip)
    with pytest.raises(PairmineError, match="differs from this model in its weights"):
        pairmine.embed(colours, tmp_path / "store", model=other_clip)
    store = pairmine.embed(colours, tmp_path / "store", model=other_clip, overwrite=True)
    assert store.encoded == 22


def test_a_folder_of_other_things_is_never_replaced(colours, clip):
    with pytest.raises(PairmineError, match="not a store"):
        pairmine.embed(colours, colours, model=clip, overwrite=True)


def test_a_training_image_among_the_test_images_is_named(tmp_path, colours, clip, caplog):
    shutil.copy(colours / "train/red/5.png", colours / "test/red/copy.png")
    pairmine.embed(colours, tmp_path / "store", model=clip)
    assert "more than one split: 1, such as 'test/red/copy.png', 'train/red/5.png'" in caplog.text
