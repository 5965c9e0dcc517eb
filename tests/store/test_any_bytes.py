"""Whatever a file holds, reading it gives rows or a `PairmineError`, and never a traceback."""

import gzip
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather, orc
from safetensors.numpy import save_file

import pairmine
from pairmine import PairmineError

pytestmark = pytest.mark.usefixtures("here")

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
Y = np.array([0, 1, 0, 1])
FRAME = pd.DataFrame({"id": list("abcd"), "label": Y, "embedding": X.tolist()})
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.csv.gz": lambda path: Path(path).write_bytes(
        gzip.compress(FRAME.to_csv().encode(), mtime=0)
    ),
    "a.txt": lambda path: np.savetxt(path, X),
    "a.json": FRAME.to_json,
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.xlsx": FRAME.to_excel,
    "a.parquet": FRAME.to_parquet,
    "a.orc": lambda path: orc.write_table(pa.table(FRAME), path),
    "a.arrow": lambda path: feather.write_feather(FRAME, path, compression="uncompressed"),
    "a.npy": lambda path: np.save(path, X),
    "a.npz": lambda path: np.savez_compressed(path, embedding=X, label=Y),
    "a.pt": lambda path: torch.save({"embedding": torch.tensor(X), "label": torch.tensor(Y)}, path),
    "a.safetensors": lambda path: save_file({"embedding": X, "label": Y}, path),
    "a.fvecs": lambda path: np.c_[np.full(4, 3, "i4").view("f4"), X].tofile(path),
    "a.fbin": lambda path: Path(path).write_bytes(np.uint32(X.shape).tobytes() + X.tobytes()),
}
WORDS = st.sampled_from(["id", "label", "split", "embedding", "data", "columns", "index", "0", "1"])
CELLS = WORDS | st.sampled_from(
    ["", "0.5", "-1", "1e400", "9" * 20, "NA", "train", "a.jpg", "[0.5, 1]", '"[1, 2]"', '"', "# "]
)
TABLES = st.builds(
    lambda rows, separator: "\n".join(map(separator.join, rows)),
    st.lists(st.lists(CELLS | st.text(max_size=2), min_size=1, max_size=4), max_size=6),
    st.sampled_from(",;\t| "),
)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | CELLS | st.just([0.5, 1.5]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


def read_both_ways(name, content):
    """As the data, and as the labels of other data."""
    Path(name).unlink(missing_ok=True)  # an earlier example may still have it mapped
    Path(name).write_bytes(content)
    if not Path("rows.npy").exists():
        np.save("rows.npy", X)
    for data, labels in ((name, None), ("rows.npy", name)):
        with suppress(PairmineError):
            store = pairmine.open(data, labels=labels)
            assert np.isfinite(store.to_numpy()).all() and len(store.ids) == len(store) > 0
            pairmine.info(store)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_with_any_bytes_changed(name):
    WRITERS[name](name)
    np.testing.assert_allclose(pairmine.open(name).to_numpy(), X, rtol=1e-6)
    whole = Path(name).read_bytes()
    places = st.integers(0, len(whole))

    @given(places, st.binary(max_size=8), st.none() | places)
    def check(start, new, stop):
        read_both_ways(
            name, whole[:start] + new + whole[start + len(new) if stop is None else stop :]
        )

    check()


@pytest.mark.parametrize("name", WRITERS)
@given(content=st.binary(max_size=64))
def test_any_bytes(name, content):
    read_both_ways(name, content)


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@given(text=TABLES)
def test_any_table(name, text):
    read_both_ways(name, text.encode())


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@given(documents=st.lists(DOCUMENTS, min_size=1, max_size=4))
def test_any_json(name, documents):
    read_both_ways(name, "\n".join(map(json.dumps, documents)).encode())


def test_arrow_offsets_that_lead_outside_the_file_are_refused():
    WRITERS["a.arrow"]("a.arrow")
    whole, offsets = Path("a.arrow").read_bytes(), np.int32([0, 3, 6, 9, 12]).tobytes()
    Path("b.arrow").write_bytes(whole.replace(offsets, np.int32([0, 3, 1 << 30, 9, 12]).tobytes()))
    with pytest.raises(PairmineError, match=r"Cannot read b\.arrow.*(?i:offset)"):
        pairmine.open("b.arrow")


@pytest.mark.parametrize("document", [[[None]], {"index": None, "0": None}, {"0": [1], "1": [2]}])
def test_json_of_nothing_but_gaps_or_lists(document):
    for name in ("a.json", "a.jsonl"):
        read_both_ways(name, json.dumps(document).encode())
