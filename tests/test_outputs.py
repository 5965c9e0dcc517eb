import errno
import json
import os
import stat
from pathlib import Path

import pytest

from pairmine.errors import PairmineError
from pairmine.runtime import commit, locks
from pairmine.runtime.manifests import kind_of, read_manifest, write_manifest
from pairmine.runtime.outputs import FileKind, check_inputs, staged

ANY_FILE = FileKind("file", lambda _: True)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, kind="store", text="old", **options):
    with staged(path, kind, **options) as folder:
        (folder / "parts").mkdir()
        (folder / "parts" / "a").write_text(text)
        write_manifest(folder, kind, {"text": text})


def names():
    return sorted(path.name for path in Path().iterdir())


def test_replaced_only_when_told_to():
    write("out")
    with pytest.raises(PairmineError, match="--overwrite"):
        write("out", text="new")
    write("out", text="new", overwrite=True)
    assert read_manifest("out", "store")["text"] == Path("out/parts/a").read_text() == "new"
    assert names() == ["out"]


def test_an_empty_folder_and_missing_parents_are_fine():
    Path("empty").mkdir()
    write("empty")
    write("a/b/c")
    assert kind_of("empty") == kind_of("a/b/c") == "store"


def test_an_interruption_leaves_the_old_output():
    write("out")
    with pytest.raises(KeyboardInterrupt), staged("out", "store", overwrite=True) as folder:
        (folder / "half").touch()
        raise KeyboardInterrupt
    assert (names(), Path("out/parts/a").read_text()) == (["out"], "old")


def test_a_failed_commit_restores_the_old_output(monkeypatch):
    def fail(*args):
        raise OSError("disk error")

    write("out")
    monkeypatch.setattr(commit, "_exchange", lambda *_: False)  # as on NFS or macOS
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(OSError, match="disk error"):
        write("out", text="new", overwrite=True)
    assert (names(), Path("out/parts/a").read_text()) == (["out"], "old")


def test_an_existing_output_is_refused_before_any_work():
    write("out")
    with pytest.raises(PairmineError, match="exists"), staged("out", "store"):
        pytest.fail("The work began.")


def test_the_new_name_of_an_output_reaches_the_disk(monkeypatch):
    flushed = []
    monkeypatch.setattr(commit, "flush", lambda path: flushed.append((path, Path("out").exists())))
    write("out")
    assert flushed[-1] == (Path.cwd(), True) and {path.name for path, _ in flushed} > {"a", "parts"}


def test_a_file_that_appears_meanwhile_is_kept():
    with pytest.raises(PairmineError, match="exists"), staged("a.txt", ANY_FILE) as file:
        file.write_text("ours")
        Path("a.txt").write_text("theirs")
    assert Path("a.txt").read_text() == "theirs"


@pytest.mark.parametrize("foreign", ["notes", "parts/notes", "index/notes", "index/0f/notes"])
def test_overwriting_spares_what_pairmine_did_not_write(foreign):
    write("out")
    Path("out/index/0f").mkdir(parents=True)
    Path("out/index/0f", "0" * 32 + ".safetensors").touch()
    Path("out", foreign).touch()
    with pytest.raises(PairmineError, match=f"also holds '{foreign}',"):
        write("out", overwrite=True)
    Path("out", foreign).unlink()
    write("out", overwrite=True)
    assert not Path("out/index").exists()


@pytest.mark.parametrize("manifest", ['{"name": "app"}', '["pairmine"]', "not JSON"])
def test_another_programs_folder_is_never_replaced(manifest):
    Path("out").mkdir()
    Path("out/manifest.json").write_text(manifest)
    with pytest.raises(PairmineError, match="is not a store"):
        write("out", overwrite=True)
    assert Path("out/manifest.json").read_text() == manifest


def test_one_kind_never_replaces_another():
    write("model", "model")
    Path("file").touch()
    for path in ("model", "file", "file/inside", ".", ".."):
        with pytest.raises(PairmineError, match="Choose a"):
            write(path, overwrite=True)
    with pytest.raises(PairmineError, match="is not a file"), staged("model", ANY_FILE, True):
        pass
    assert (names(), kind_of("model")) == (["file", "model"], "model")


def test_an_output_never_replaces_its_input():
    write("out")
    Path("link").symlink_to("out")
    for source in ("out", "out/parts/a", "link", "./link/../out"):
        with pytest.raises(PairmineError, match="which is an input"):
            check_inputs("out", [source])
    check_inputs("out", ["out2", "."])


def test_a_manifest_that_cannot_be_used_says_why():
    write("out")
    file = Path("out/manifest.json")
    good = json.loads(file.read_text())
    causes = {
        "format version 99.*Upgrade": json.dumps(good | {"format_version": 99}),
        "Expected a store, but out is a model": json.dumps(good | {"pairmine": "model"}),
        "lacks 'parts/b'": json.dumps(good | {"contents": ["parts/b"]}),
        "is damaged": json.dumps(good)[:-5],
        "lacks its version": '{"pairmine": "store"}',
    }
    for cause, text in causes.items():
        file.write_text(text)
        with pytest.raises(PairmineError, match=cause):
            read_manifest("out", "store")


def failing_fsync(monkeypatch, code, on):
    def fsync(descriptor):
        if on(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EBADF])
def test_a_mount_that_cannot_flush_a_folder_is_written_to(monkeypatch, code):
    failing_fsync(monkeypatch, code, stat.S_ISDIR)
    write("out")
    write("out", text="new", overwrite=True)
    with staged("a.txt", ANY_FILE) as file:
        file.write_text("new")
    assert Path("out/parts/a").read_text() == Path("a.txt").read_text() == "new"


@pytest.mark.parametrize("on", [stat.S_ISDIR, stat.S_ISREG])
def test_a_flush_that_really_fails_keeps_the_old_output(monkeypatch, on):
    write("out")
    failing_fsync(monkeypatch, errno.EIO, on)
    with pytest.raises(OSError, match="Input/output"):
        write("out", text="new", overwrite=True)
    assert Path("out/parts/a").read_text() == "old"


def test_on_a_disk_without_locks_a_lost_lease_writes_nothing(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.0)  # so the rival takes over at once
    write("out")
    with pytest.raises(PairmineError, match="Another run"), staged("out", "store", True):  # noqa: SIM117
        with locks.locked(Path(".out.partial")):
            pass
    assert Path("out/parts/a").read_text() == "old"
