"""Checkpoints: results that outlive the process, as safetensors files with their checksums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from pairmine.runtime.files.arrays import FileArray
from pairmine.runtime.files.mapping import checksum, map_file, safetensors_header
from pairmine.runtime.files.paths import Location, write_whole

SUFFIX = ".safetensors"
Arrays = dict[str, np.ndarray]
Filed = dict[str, FileArray]


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def put(self, name: str, arrays: Arrays) -> Filed:
        # safetensors would scramble an array that is not contiguous.
        arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        facts = {key: f"{a.dtype.str} {checksum(a.reshape(-1))}" for key, a in arrays.items()}
        content = safetensors.numpy.save(arrays, facts)
        write_whole(self.folder / f"{name}{SUFFIX}", content)
        return self._index(name, content)

    def get(self, name: str) -> Filed | None:
        """None unless it is there and whole. A power cut can leave a file of any content."""
        try:
            mapping = map_file(self.folder / f"{name}{SUFFIX}")
            filed = self._index(name, mapping, mapping)
            for array in filed.values():
                np.asarray(array)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return filed

    def _index(self, name: str, content: Any, mapping: Any = None) -> Filed:
        (header, start), filed = safetensors_header(content), {}
        for key, facts in header.pop("__metadata__").items():
            (dtype, expected), entry = facts.split(), header.pop(key)
            place = self.folder / f"{name}{SUFFIX}", start + entry["data_offsets"][0]
            filed[key] = FileArray(
                *place, tuple(entry["shape"]), np.dtype(dtype), expected, mapping
            )
        return filed


def name_for(*parts: Any) -> str:
    """A name that changes with any of `parts`: arrays, lists and tuples, or plain values."""
    return checksum(*(_described(part).encode() + b"\0" for part in parts))


def _described(part: Any) -> str:
    if isinstance(part, list | tuple):
        return name_for(*part)
    if hasattr(part, "shape"):
        array = np.ascontiguousarray(part)
        return f"{array.dtype}{array.shape}{checksum(array.reshape(-1))}"
    return repr(part)
