"""Data that the caller holds in memory, as a `Store`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from pairmine.errors import PairmineError
from pairmine.store import sources
from pairmine.store.batches import Batch, from_list_array, from_record_batch
from pairmine.store.checking import Checker
from pairmine.store.columns import Columns, assign_roles
from pairmine.store.store import Store


def as_store(X: Any, y: Any = None, *, skip_invalid: bool = False) -> Store:
    """Accept a store, a path, a table, or embeddings with labels `y`. No array is changed."""
    if isinstance(X, str | Path):
        X = sources.open(X, skip_invalid=skip_invalid)
    if not isinstance(X, Store):
        X = sources.gather(Checker(skip_invalid=skip_invalid).check(_batches(X)))
        total = int(X.vectors.starts[-1])
        return X if y is None else _with_labels(X, y, np.arange(total))
    return X if y is None else _with_labels(X, y, X.rows)


def to_numpy(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def to_column(values: Any, what: str) -> pa.Array | pa.ChunkedArray:
    """One value per row, as Arrow. None and NaN become null."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, torch.Tensor | np.ndarray):
        values = to_numpy(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise PairmineError(
            f"{what} must be one integer or one string per row, all of one type ({error})."
        ) from error


def _batches(X: Any) -> list[Batch]:
    if isinstance(X, pa.Table):
        return [from_record_batch(record, Columns()) for record in X.to_batches()]
    if isinstance(X, list | tuple) and len({np.shape(row) for row in X}) > 1:
        X = pa.array(X)
    if isinstance(X, pa.Array | pa.ChunkedArray):
        parts = map(from_list_array, getattr(X, "chunks", [X]))
        return [Batch(vectors, pa.table({}), faults) for vectors, faults in parts]
    return [Batch(to_numpy(X), pa.table({}))]


def _with_labels(store: Store, y: Any, rows: np.ndarray) -> Store:
    """Give the input's `rows` the labels `y`."""
    labels = to_column(y, "Labels")
    if len(labels) != len(rows):
        raise PairmineError(
            f"There are {len(rows):,} embeddings but {len(labels):,} labels. "
            "Give one label for each row."
        )
    places = np.full(store.vectors.starts[-1], -1)
    places[rows] = np.arange(len(rows))
    labels = assign_roles(pa.table({"label": labels}), Columns())["label"]
    columns = dict(zip(store.column_names, store.metadata.columns, strict=True))
    columns["label"] = labels.take(pa.array(places, mask=places < 0))
    return replace(store, metadata=pa.table(columns))
