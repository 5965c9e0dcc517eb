"""Passing rows through a fitted model. Nothing here needs scikit-learn, which is slow to load."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from pairmine.errors import PairmineError
from pairmine.projection.model import Model
from pairmine.runtime.files.paths import PathLike
from pairmine.runtime.progress import track
from pairmine.store import Store, Vectors
from pairmine.store.store import differences

R = TypeVar("R")


def find_model(model: Any) -> Model | None:
    """The `Model` at a path or in a fitted `Debiaser`. None for anything else."""
    if isinstance(model, PathLike):
        return Model.load(model)[0]
    inner = getattr(model, "model_", model)
    return inner if isinstance(inner, Model) else None


def as_model(model: Any) -> Model:
    if (found := find_model(model)) is None:
        raise PairmineError(
            f"Expected a fitted Debiaser or its path, but got {type(model).__name__}. "
            "Call fit first, and check the order of the arguments."
        )
    return found


def suited_vectors(model: Model, store: Store) -> Vectors:
    """The store's rows, if they are of the kind that the model was fitted on."""
    width, ours = model.info["width"], model.info["encoder"]
    if store.width != width:
        raise PairmineError(
            f"The model was fitted on rows of {width} values, but these have {store.width}. "
            "Use embeddings from the same encoder."
        )
    if ours and store.encoder and (differing := differences(ours, store.encoder)):
        raise PairmineError(
            f"The model was fitted on embeddings from {ours['model']}, but these come from "
            f"{store.encoder['model']}, which differs in its {differing}. "
            "Embed the images with the model's encoder."
        )
    if model.space is not None:
        if not (ours and store.encoder):  # records that agree settle it
            model.space.check_directions(store.vectors)
        if model.classifier.reads_lengths(width) or model.plain.reads_lengths(width):
            model.space.check_lengths(store.vectors)
    return store.vectors


def stream(vectors: Vectors, function: Callable[[torch.Tensor], R]) -> Iterator[tuple[slice, R]]:
    """Each batch's span and `function(rows)`."""
    precision = torch.float64 if vectors.dtype == np.float64 else torch.float32
    with track("Applying the model", len(vectors)) as advance:
        for span, result in vectors.map_stored(lambda span, x: (span, function(x.to(precision)))):
            yield span, result
            advance(span.stop - span.start)


def apply(vectors: Vectors, function: Callable[[torch.Tensor], torch.Tensor]) -> np.ndarray:
    """`function(rows)` for all the rows, with one result for each."""
    return collect(stream(vectors, function), len(vectors)).numpy()


def map_rows(vectors: Vectors, function: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """`function(unit rows)` for all the rows, in batches, with one result for each."""
    return collect(vectors.map(lambda span, unit: (span, function(unit))), len(vectors))


def collect(batches: Iterable[tuple[slice, torch.Tensor]], rows: int) -> torch.Tensor:
    # Filled as it goes: kept batches would pin the heap between them, as much as a full copy.
    for span, part in batches:
        if span.start == 0:
            results = part.new_empty((rows, *part.shape[1:]))
        results.numpy()[span] = part.numpy()  # torch would start threads against the workers'
    return results
