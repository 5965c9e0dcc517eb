import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import Context
from functools import partial
from itertools import chain, count, repeat
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from planted import clustered
from typer.testing import CliRunner

import pairmine
from pairmine import PairmineError, Pairs, mine_pairs
from pairmine.cli import app
from pairmine.runtime import locks
from pairmine.runtime.checkpoints import Checkpoints
from pairmine.runtime.cluster.downloads import Downloads
from pairmine.runtime.files import mapping, paths
from pairmine.runtime.files.paths import entries, locate
from pairmine.runtime.files.s3 import S3Path
from pairmine.runtime.outputs import FileKind, staged

pytestmark = pytest.mark.slow


def call(line):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0, result.stderr or result.exception
    return result.stdout


def read_parquet(address):
    path = locate(address)
    return pq.read_table(str(path.key), filesystem=path.system)


def test_every_command_gives_on_s3_what_it_gives_on_a_disk(s3, data):
    scores = []
    for place in (s3, "disk"):
        call(f"import data.parquet -o {place}/store")
        call(f"mine {place}/store -o {place}/pairs --engine faiss")
        assert "Reused" in call(f"mine {place}/store -o {place}/pairs --engine faiss --overwrite")
        fit = f"--pairs {place}/pairs --method paper --steps 5"
        call(f"fit {place}/store -o {place}/model {fit}")
        call(f"transform {place}/model {place}/store -o {place}/z.parquet")
        call(f"predict {place}/model {place}/z.parquet -o {place}/p.parquet")
        call(f"run {place}/store -o {place}/run --method linear")
        for name in ("store", "pairs", "model", "run"):
            assert "verified" in call(f"info {place}/{name} --verify")
        scores.append(call(f"eval {place}/run/model {place}/store"))
    assert scores[0] == scores[1]
    for name in ("pairs/push", "pairs/pull", "z.parquet", "p.parquet"):
        assert read_parquet(f"{s3}/{name}").equals(pq.read_table(f"disk/{name}"))
    assert entries(locate(s3)) == entries(Path("disk"))
    assert sorted(path.name for path in Path().iterdir()) == ["data.parquet", "disk"]


def test_a_store_opens_and_grows_without_its_embeddings_being_fetched(s3, data, monkeypatch):
    pairmine.import_data("data.parquet", f"{s3}/store")
    np.savez("more.npz", embedding=-data[0], label=data[1])
    pairmine.import_data("more.npz", f"{s3}/store", append=True)
    with monkeypatch.context() as patch:
        patch.setattr(mapping, "download", lambda *_: pytest.fail("downloaded"))
        store = pairmine.open(f"{s3}/store")
        assert store.labels.tolist() == 2 * data[1].tolist()
    np.testing.assert_array_equal(store.to_numpy(), np.concatenate([data[0], -data[0]]))


def test_an_altered_shard_is_named(s3, data):
    shard = pairmine.import_data("data.parquet", f"{s3}/store").path / "shard-00000.arrow"
    content = shard.read_bytes()
    shard.write_bytes(content[:500_000] + b"oops" + content[500_004:])
    with pytest.raises(PairmineError, match=f"{shard} is damaged"):
        mine_pairs(f"{s3}/store")


def test_mining_resumes(s3, data, monkeypatch):
    real, calls = Checkpoints.put, count()

    def put(*args):
        if next(calls) >= 5:
            raise OSError("the network is down")
        return real(*args)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="down"):
        patch.setattr(Checkpoints, "put", put)
        mine_pairs(*data, output=f"{s3}/out")
    assert "reused its 5 tiles" in str(mine_pairs(*data, output=f"{s3}/out"))
    assert Pairs.load(f"{s3}/out").push.equals(mine_pairs(*data).push)


def test_a_writer_that_is_cut_off_at_any_step_leaves_a_whole_output(s3):
    old, new = (mine_pairs(*clustered(200), push_pairs=size) for size in (10, 20))
    seen = []
    for step in count():
        old.save(f"{s3}/out", overwrite=True)
        calls = count()
        with pytest.MonkeyPatch.context() as patch:
            for name in ("upload", "copy", "write_bytes", "unlink"):

                def change(path, *args, real=getattr(S3Path, name), **options):  # noqa: B008
                    if "lock" not in path.name and next(calls) >= step:  # noqa: B023
                        raise ConnectionError
                    return real(path, *args, **options)

                patch.setattr(S3Path, name, change)
            try:
                new.save(f"{s3}/out", overwrite=True)
                break
            except ConnectionError:
                pass
        read = Pairs.load(f"{s3}/out")
        seen += [v is new for v in (old, new) if (v.push, v.pull) == (read.push, read.pull)]
    assert len(seen) == step and seen == sorted(seen) and set(seen) == {False, True}
    assert all(name.startswith("out") for name in entries(locate(s3)))


def test_a_live_writer_is_respected_and_a_dead_one_is_not(s3, monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.05)
    pairs, work = mine_pairs(*clustered(200)), locate(f"{s3}/.out.partial")
    with locks.locked(work), pytest.raises(PairmineError, match="Another run"):
        pairs.save(f"{s3}/out")
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    (work / "lock-0123").write_bytes(b"from a process that was killed")
    pairs.save(f"{s3}/out")
    assert not work.exists()


def test_nothing_of_the_users_is_replaced(s3):
    pairs = mine_pairs(*clustered(200))
    pairs.save(f"{s3}/out")
    locate(f"{s3}/out/notes.txt").write_bytes(b"mine")
    with pytest.raises(PairmineError, match=r"also holds 'notes\.txt'"):
        pairs.save(f"{s3}/out", overwrite=True)
    with pytest.raises(PairmineError, match="is not a pair set"):
        pairs.save(s3, overwrite=True)
    with pytest.raises(PairmineError, match=f"{s3}/absent does not exist"):
        pairmine.open(f"{s3}/absent")


@pytest.mark.parametrize(
    ("address", "message"),
    [("gs://a/b", "gs://"), ("s3://bucket", "whole bucket"), ("s3://me:secret@a/b", "credentials")],
)
def test_addresses_that_cannot_be_used(address, message):
    with pytest.raises(PairmineError, match=message) as caught:
        mine_pairs(*clustered(50), output=address)
    assert "secret" not in str(caught.value) and not any(Path().iterdir())


def test_processes_share_a_download_and_clear_away_a_killed_jobs(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    file = locate(f"{s3}/file")
    file.write_bytes(b"rows")
    first, second, other, killed = map(Downloads, ["job", "job", "other", "killed"])
    killed.folder.mkdir()
    assert other.map(file) == first.map(file) == b"rows"
    file.unlink()
    assert second.map(file) == b"rows" and first.folder.stat().st_mode & 0o077 == 0
    assert other.folder.exists() and not killed.folder.exists()


def test_the_server_enforces_conditional_writes(s3):
    file = locate(f"{s3}/file")
    file.write_bytes(b"first")
    tag = file.read_tagged()[1]
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda k: file.write_if(tag, b"%d" % k), range(8)))
    assert sum(won) == 1 and file.read_bytes() == b"%d" % won.index(True)
    tag = file.read_tagged()[1]
    file.unlink()
    assert not file.write_if(tag, b"late") and not file.exists()


def test_a_server_that_ignores_conditions_is_refused(s3, monkeypatch):
    monkeypatch.setattr(S3Path, "write_if", lambda path, tag, new: path.write_bytes(new) or True)
    with pytest.raises(PairmineError, match="ignores conditional writes"):
        mine_pairs(*clustered(200)).save(f"{s3}/out")
    assert not locate(s3).exists()


@pytest.fixture
def stalled(monkeypatch):
    """No heart beats, and a rival takes over at once."""
    monkeypatch.setattr(locks, "BEAT_SECONDS", 1000)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0)


def before_first(monkeypatch, name, event, when=lambda path: True):
    real, events = getattr(S3Path, name), [event]

    def method(path, *args):
        if when(path) and events:
            events.pop()()
        return real(path, *args)

    monkeypatch.setattr(S3Path, name, method)


def test_a_late_renewal_does_not_revive_a_lost_lease(s3, stalled, monkeypatch):
    work = locate(f"{s3}/work")
    with locks.locked(work) as renew, ExitStack() as rival:
        before_first(monkeypatch, "write_if", lambda: rival.enter_context(locks.locked(work)))
        with pytest.raises(locks.Busy):
            renew()
        assert len(entries(work)) == 1


def test_a_lease_that_is_renewed_at_the_last_moment_is_not_taken(s3, stalled, monkeypatch):
    work = locate(f"{s3}/work")
    with locks.locked(work) as renew:
        (held,) = entries(work)
        before_first(monkeypatch, "write_if", renew, lambda path: path.name == held)
        with pytest.raises(locks.Busy), locks.locked(work):
            pass
        renew()


@pytest.mark.parametrize("step", ["upload", "copy"])
def test_a_writer_that_lost_its_lease_leaves_the_winners_output(s3, stalled, monkeypatch, step):
    slow, quick = (mine_pairs(*clustered(200), push_pairs=size) for size in (10, 20))
    monkeypatch.setattr(paths, "TRANSFERS", 1)
    before_first(monkeypatch, step, lambda: Context().run(quick.save, f"{s3}/out", overwrite=True))
    with pytest.raises(PairmineError, match="Another run"):
        slow.save(f"{s3}/out")
    assert Pairs.load(f"{s3}/out").push == quick.push


@pytest.fixture
def large_file(tmp_path, monkeypatch):
    monkeypatch.setattr("pairmine.runtime.files.s3.PART_BYTES", 5 << 20)
    (tmp_path / "large").write_bytes(np.random.default_rng(0).bytes(11 << 20))
    return tmp_path / "large"


def test_a_large_file_is_committed_in_parts(s3, large_file):
    with staged(f"{s3}/out", FileKind("file", bool)) as file:
        file.write_bytes(large_file.read_bytes())
    content, tag = locate(f"{s3}/out").read_tagged()
    assert content == large_file.read_bytes() and tag.endswith('-3"')


def test_a_transfer_ends_unseen_if_the_lease_is_lost_meanwhile(s3, large_file, monkeypatch):
    monkeypatch.setattr("pairmine.runtime.files.s3.CONFIRM_SECONDS", 0)
    source, target = locate(f"{s3}/source"), locate(f"{s3}/target")
    source.upload(large_file)
    for transfer in (partial(source.copy, target), partial(target.upload, large_file)):
        with pytest.raises((locks.Busy, OSError)):
            transfer(Mock(side_effect=chain([None], repeat(locks.Busy))))
        assert not target.exists()
