"""Writing the embeddings after W."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from pairmine.outputs import PathLike
from pairmine.projection import Debiaser, as_debiaser
from pairmine.projection.trainer import project
from pairmine.store import Store, as_store
from pairmine.store import open as open_store
from pairmine.store.batches import Batch
from pairmine.store.shards import write_store


def transform(
    model: Debiaser | PathLike,
    data: Any,
    output: PathLike,
    *,
    split: str | None = None,
    overwrite: bool = False,
) -> Store:
    """Write the projected rows of `data`, with all its other columns, as a store.

    Float16 rows stay float16; others become float32.
    """
    debiaser, store = as_debiaser(model), as_store(data).split(split)
    W = debiaser.model_.classifier.W
    precision = torch.float16 if store.vectors.dtype == np.float16 else torch.float32
    table = store.table()
    if "id" not in table.column_names and len(store) < store.vectors.starts[-1]:
        table = pa.table([store.ids, *table.columns], ["id", *table.column_names])
    batches: Iterator[Batch] = (
        Batch(z.numpy(), table[span])
        for span, z in debiaser.stream(store, lambda unit: project(unit, W).to(precision))
    )
    write_store(batches, output, overwrite=overwrite)
    return open_store(output)
