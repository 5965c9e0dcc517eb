"""Writing stores, appending to them, and the memory that takes."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine import PairmineError
from pairmine.mining.index.lists import index_folder
from pairmine.runtime.locks import locked
from pairmine.runtime.manifests import write_manifest
from pairmine.runtime.outputs import staged
from pairmine.store import batches, concat
from pairmine.store.batches import Batch
from pairmine.store.checking import DIGEST_BLOCK
from pairmine.store.shards import write

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def store(here, table):
    pq.write_table(table[:7], "a.parquet")
    pq.write_table(table[7:], "b.parquet")
    return pairmine.import_data("a.parquet", "store")


def snapshot(folder="store"):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_shards_are_plain_arrow_files(table, X, monkeypatch):
    monkeypatch.setattr(write, "SHARD_BYTES", 200)
    monkeypatch.setattr(batches, "PIECE_BYTES", 64)
    pq.write_table(table, "a.parquet")
    store = pairmine.import_data("a.parquet", "store")
    files = sorted(Path("store").glob("*.arrow"))
    plain = pa.concat_tables(pa.ipc.open_file(file).read_all() for file in files)
    assert plain.to_pydict() == table.to_pydict()
    assert pairmine.info(store)["shards"] == len(files) == 3
    np.testing.assert_array_equal(store.select(np.array([11, 0, 5])).to_numpy(), X[[11, 0, 5]])


def test_a_failed_write_leaves_nothing(X, monkeypatch):
    def fail(table, path):
        raise OSError("No space left on device")

    monkeypatch.setattr(write, "_write_shard", fail)
    with pytest.raises(OSError, match="No space"):
        write.write_store([Batch(X, pa.table({}))], "store")
    assert not list(Path().iterdir())


def test_large_decoded_input_moves_to_a_file(table, X, monkeypatch):
    monkeypatch.setattr(concat, "SPILL_BYTES", 100)
    pq.write_table(table, "a.parquet")
    (chunk,) = pairmine.open("a.parquet").vectors.chunks
    assert isinstance(chunk.base, np.memmap)
    np.testing.assert_array_equal(chunk, X)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_streaming_leaves_little_of_a_file_resident(monkeypatch):
    monkeypatch.setattr(batches, "RESIDENT_BYTES", 4 << 20)
    np.save("a.npy", np.ones((1 << 15, 512), np.float32))
    peaks = []

    def measure(rows, *args, **options):
        peaks.extend(resident_bytes() for _ in rows)
        raise StopIteration

    monkeypatch.setattr("pairmine.store.opening.write_store", measure)
    with pytest.raises(StopIteration):
        pairmine.import_data("a.npy", "store")
    assert max(peaks) - peaks[0] < 20 << 20  # of 64 MB


def test_a_damaged_store_is_named(store):
    shard = Path("store/shard-00000.arrow")
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(PairmineError, match=r"shard-00000\.arrow is damaged"):
        pairmine.open("store")


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_an_import_never_replaces_its_input(store, mode):
    before = snapshot()
    for data in ("store", "store/shard-00000.arrow", ["a.parquet", "store"]):
        with pytest.raises(PairmineError, match="which is an input"):
            pairmine.import_data(data, "store", **{mode: True})
    assert snapshot() == before


def test_append_leaves_old_shards_alone(store, table):
    old = Path("store/shard-00000.arrow").stat()
    grown = pairmine.import_data("b.parquet", "store", append=True)
    new = Path("store/shard-00000.arrow").stat()
    assert (new.st_ino, new.st_mtime_ns) == (old.st_ino, old.st_mtime_ns)
    assert grown.table() == table.drop_columns("embedding")
    assert grown.fingerprint == pairmine.store.as_store(table).fingerprint
    assert len(store.to_numpy()) == 7
    assert len(pairmine.import_data("a.parquet", "store", overwrite=True)) == 7


def test_append_gives_the_digest_of_one_import():
    X = np.random.default_rng(0).random((2 * DIGEST_BLOCK + 9, 2), np.float32) + 1
    for part in np.split(X, [5, DIGEST_BLOCK, DIGEST_BLOCK + 3, 2 * DIGEST_BLOCK + 2]):
        np.save("part.npy", part)
        grown = pairmine.import_data("part.npy", "store", append=True)
    assert grown.digest == pairmine.store.as_store(X).digest


def test_append_retires_the_index(store):
    with staged(index_folder(store), "index") as folder:
        write_manifest(folder, "index", {})
    assert pairmine.info("store")["indexes"] == 1
    grown = pairmine.import_data("b.parquet", "store", append=True)
    assert index_folder(grown.select(slice(7))) != index_folder(store)
    assert pairmine.info(grown)["indexes"] == 0


MISFITS = {
    "has 2 values, not 8": lambda table: table.set_column(2, "embedding", [[[1.0, 2.0]] * 5]),
    "already has 1 of these ids: 'r2'": lambda table: table.set_column(0, "id", [[*"abcd", "r2"]]),
    "'id' and others do not": lambda table: table.drop_columns("id"),
    "'split' and others do not": lambda table: table.append_column("split", [["test"] * 5]),
    "'label' holds": lambda table: table.set_column(1, "label", [[1] * 5]),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_refused_append_changes_nothing(store, table, cause):
    before = snapshot()
    pq.write_table(MISFITS[cause](table[7:]), "c.parquet")
    with pytest.raises(PairmineError, match=cause):
        pairmine.import_data("c.parquet", "store", append=True)
    assert snapshot() == before


def test_append_takes_the_split_from_a_files_name(store):
    Path("a.parquet").rename("train.parquet")
    Path("b.parquet").rename("test.parquet")
    with pytest.raises(PairmineError, match="'split' and others do not"):
        pairmine.import_data("test.parquet", "store", append=True)
    for name in ("train.parquet", "test.parquet"):
        grown = pairmine.import_data(name, "new", append=True)
    assert grown.column("split").to_pylist() == ["train"] * 7 + ["test"] * 5


def test_two_appends_cannot_run_at_once(store):
    with locked(Path(".store.partial")), pytest.raises(PairmineError, match="Another run"):
        pairmine.import_data("b.parquet", "store", append=True)
    assert len(pairmine.open("store")) == 7


def test_stores_of_different_encoders_are_not_joined(X):
    for name in ("one", "other"):
        write.write_store([Batch(X, pa.table({}))], name, encoder={"model": name, "weights": name})
    with pytest.raises(PairmineError, match="different encoders"):
        pairmine.open(["one", "other"])
    with pytest.raises(PairmineError, match="different encoders"):
        pairmine.import_data("other", "one", append=True)
    np.save("a.npy", -X)
    assert pairmine.import_data("a.npy", "one", append=True).encoder == {
        "model": "one",
        "weights": "one",
    }


def test_import_and_info_commands(store):
    from typer.testing import CliRunner

    from pairmine.cli import app

    def run(line):
        return CliRunner().invoke(app, line.split())

    assert "--append" in run("import b.parquet -o store").stderr
    assert json.loads(run("import b.parquet -o store --append --json").stdout)["rows"] == 12
    facts = json.loads(run("info store --json").stdout)
    assert (facts["shards"], facts["classes"]) == (2, {"bird": 4, "cat": 4, "dog": 4})
