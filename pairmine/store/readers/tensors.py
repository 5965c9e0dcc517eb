"""torch's .pt and safetensors."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import is_zipfile

import numpy as np
from safetensors import safe_open

from pairmine.errors import PairmineError
from pairmine.runtime.files.mapping import map_file, safetensors_header
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.readers.matrices import BFLOAT16, Array, from_named

SAFETENSORS_TYPES: dict[str, Any] = {
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (2, 4, 8)},
    **{"I8": "i1", "U8": "u1", "BOOL": "?", "BF16": BFLOAT16},
}


def is_tensor(values: Any) -> bool:
    """Without importing torch, which takes longer than most imports of data."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def to_numpy(values: Any) -> np.ndarray:
    if is_tensor(values):
        values = values.detach().cpu()
        return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy()
    return np.asarray(values)


def load_torch(path: Path) -> Any:
    import torch

    try:
        # This loader builds tensors and plain containers only, and runs no code from the file.
        return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    except UnpicklingError as error:
        raise PairmineError(
            "it holds objects other than tensors, lists and dicts, and pairmine never unpickles "
            "those. Convert arrays with torch.from_numpy and save again."
        ) from error
    except RuntimeError as error:  # after its first sentence, torch guesses at length
        raise ValueError(str(error).partition(". ")[0]) from error


def read_torch(path: Path, columns: Columns) -> Iterator[Batch]:
    """A matrix, a pair of it and its labels, a dict of such arrays, or a dict from id to row."""
    saved = load_torch(path)
    if isinstance(saved, list | tuple) and [_array(part).ndim for part in saved[:3]] == [2, 1]:
        saved = dict(zip(("embedding", "label"), saved, strict=True))
    named = saved if isinstance(saved, Mapping) else {"embedding": saved}
    arrays = {str(name): _array(item) for name, item in named.items()}
    if len(arrays) > 2 and all(a.ndim == 1 and a.dtype.kind in "fV" for a in arrays.values()):
        arrays = {"id": np.array(list(arrays)), "embedding": np.stack(list(arrays.values()))}
    return from_named({name: Array(array) for name, array in arrays.items()}, columns)


def read_safetensors(path: Path, columns: Columns) -> Iterator[Batch]:
    safe_open(path, "numpy")  # checks the header against the file
    # The library's own loader copies each tensor whole, and has no bfloat16 for numpy.
    mapping = map_file(path)
    header, start = safetensors_header(mapping)
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        if entry["dtype"] not in SAFETENSORS_TYPES:
            raise PairmineError(f"{name!r} is of type {entry['dtype']}. Save it as float16.")
        dtype, offset = SAFETENSORS_TYPES[entry["dtype"]], start + entry["data_offsets"][0]
        arrays[name] = Array(np.ndarray(entry["shape"], dtype, mapping, offset), mapping)
    return from_named(arrays, columns)


def _array(item: Any) -> np.ndarray:
    import torch

    try:
        if isinstance(item, list | tuple) and item and isinstance(item[0], torch.Tensor):
            item = torch.cat(item) if item[0].ndim == 2 else torch.stack(item)
        if isinstance(item, torch.Tensor) and item.dtype == torch.bfloat16:
            return item.detach().view(torch.uint16).numpy().view(BFLOAT16)  # widened in pieces
        return to_numpy(item)
    except ValueError:  # a ragged list, which matters only if it is given a role
        return np.array(None)
    except (RuntimeError, TypeError) as error:
        raise PairmineError(f"{error}. Save one dense matrix of embeddings.") from error
