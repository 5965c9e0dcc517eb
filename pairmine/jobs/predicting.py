"""Writing predictions."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from pairmine.errors import PairmineError
from pairmine.outputs import PathLike, staged
from pairmine.projection import Debiaser, as_debiaser
from pairmine.store import as_store


def predict(
    model: Debiaser | PathLike,
    data: Any,
    output: PathLike,
    *,
    split: str | None = None,
    overwrite: bool = False,
) -> int:
    """Write each row's `id`, `prediction` and its `probability` as Parquet. Returns the count."""
    if Path(output).suffix.lower() != ".parquet":
        raise PairmineError(
            f"Predictions are written as Parquet, so {output} must end in .parquet."
        )
    debiaser, store = as_debiaser(model), as_store(data).split(split)
    classifier, classes, ids = debiaser.model_.classifier, pa.array(debiaser.classes_), store.ids
    best = debiaser.stream(store, lambda unit: classifier.logits(unit).softmax(dim=1).max(dim=1))
    with staged(output, None, overwrite) as file:
        probabilities, places = zip(*(part for _, part in best), strict=True)
        table = {
            "id": ids,
            "prediction": classes.take(torch.cat(places).numpy()),
            "probability": torch.cat(probabilities).float().numpy(),
        }
        pq.write_table(pa.table(table), file)
    return len(store)
