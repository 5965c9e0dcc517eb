"""Invalid rows, and the digest."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairmine
from pairmine import PairmineError
from pairmine.store import as_store
from pairmine.store.checking import DIGEST_BLOCK, Digest

pytestmark = pytest.mark.usefixtures("here")

BAD_ROWS = {
    "is all zeros": [0.0, -0.0] * 4,
    "holds NaN": [float("nan")] + [1.0] * 7,
    "holds NaN or infinity": [-float("inf")] + [1.0] * 7,
    "holds NaN or": [None] + [1.0] * 7,
    "is null": None,
    "has 3 values, not 8": [1.0, 2.0, 3.0],
}


def with_rows(table, changes):
    rows = table["embedding"].to_pylist()
    rows = [changes.get(place, row) for place, row in enumerate(rows)]
    return table.set_column(2, "embedding", pa.array(rows))


@pytest.mark.parametrize("reason", BAD_ROWS)
def test_refused_by_id_or_skipped_with_labels_aligned(table, X, y, reason):
    pq.write_table(with_rows(table, {4: BAD_ROWS[reason]}), "a.parquet")
    with pytest.raises(PairmineError, match=rf"id 'r4' \(row 4\) {reason}.*--skip-invalid"):
        pairmine.open("a.parquet")
    direct = pairmine.open("a.parquet", skip_invalid=True)
    pairmine.import_data("a.parquet", "store", skip_invalid=True)
    for store in (direct, pairmine.open("store"), pairmine.import_data("store", "copy")):
        np.testing.assert_array_equal(store.to_numpy(), np.delete(X, 4, axis=0))
        assert store.column("label").to_pylist() == y[:4] + y[5:]
        assert store.rows.tolist() == [0, 1, 2, 3, *range(5, 12)]
        assert store.fingerprint == direct.fingerprint


def test_the_width_does_not_depend_on_how_rows_were_batched(table, X, caplog):
    table = with_rows(table, {0: None, 1: None, 8: [1.0], 9: [1.0]})
    parts = pa.concat_tables([table[:2], table[2:8], table[8:11], table[11:]])
    store = as_store(parts, skip_invalid=True)
    np.testing.assert_array_equal(store.to_numpy(), X[[2, 3, 4, 5, 6, 7, 10, 11]])
    assert "Skipped 4 invalid rows" in caplog.text


@pytest.mark.parametrize("value", [1e-5, 300])
def test_extreme_float16_rows_are_valid(value):
    store = as_store(np.full((2, 4), value, np.float16))
    np.testing.assert_allclose(store.vectors.unit(), 0.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((0, 4), "no usable rows"), ((4,), "rows and columns"), ((2, 20_000), "transposed")],
)
def test_shapes_that_are_not_embeddings(shape, cause):
    with pytest.raises(PairmineError, match=cause):
        as_store(np.ones(shape))


def digest_of(parts):
    digest = Digest()
    for part in parts:
        digest.update(part)
    return str(digest)


def test_digest_ignores_batches_and_layout_but_no_value():
    X = np.random.default_rng(0).random((2 * DIGEST_BLOCK + 5, 2), np.float32)
    expected = digest_of([X])
    assert digest_of(np.split(X, [1, DIGEST_BLOCK, DIGEST_BLOCK + 7])) == expected
    assert digest_of([np.asfortranarray(X)]) == expected
    for row in (0, -1):
        changed = X.copy()
        changed[row, 0] += 1
        assert digest_of([changed]) != expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_only_rows_without_a_direction_are_invalid(dtype):
    limits = np.finfo(dtype)
    values = [limits.max, np.nan, limits.smallest_subnormal, -np.inf, -limits.max, -0.0]
    X = np.array([[0, value] for value in values], dtype)
    assert as_store(X, skip_invalid=True).rows.tolist() == [0, 2, 4]


def test_an_invalid_row_is_numbered_across_files(table):
    pq.write_table(table[:7], "a.parquet")
    pq.write_table(with_rows(table, {9: None})[7:], "b.parquet")
    with pytest.raises(PairmineError, match=r"id 'r9' \(row 9\)"):
        pairmine.open(["a.parquet", "b.parquet"])


def test_info_counts_the_rows_without_a_label(X):
    assert pairmine.info(as_store(X, [0, 1, None] * 4))["rows_without_label"] == 4
