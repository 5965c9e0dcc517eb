"""Which reader serves which file or folder."""

from collections.abc import Callable, Iterator
from itertools import islice
from mimetypes import guess_type
from pathlib import Path

from pairmine.errors import PairmineError
from pairmine.runtime.manifests import kind_of
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.readers import arrow, binary, clip_retrieval, numpy, tensors, text
from pairmine.store.sharded import read_shards
from pairmine.store.suffixes import DELIMITED, JSON, SHEETS, suffix_of

Reader = Callable[[Path, Columns], Iterator[Batch]]

READERS: dict[str, Reader] = {
    ".parquet": arrow.read_parquet,
    ".orc": arrow.read_orc,
    **dict.fromkeys((".arrow", ".arrows", ".feather"), arrow.read_ipc),
    ".npy": numpy.read_npy,
    ".npz": numpy.read_npz,
    **dict.fromkeys((".pt", ".pth"), tensors.read_torch),
    ".safetensors": tensors.read_safetensors,
    **dict.fromkeys(binary.VECS, binary.read_vecs),
    **dict.fromkeys(binary.BINS, binary.read_bin),
    **dict.fromkeys(DELIMITED + SHEETS, text.read_delimited),
    **dict.fromkeys(JSON, text.read_json),
}


def find_reader(path: Path) -> Reader | None:
    if not path.is_dir():
        return READERS.get(suffix_of(path))
    if kind_of(path):
        return read_shards
    if (path / "state.json").is_file() and (path / "dataset_info.json").is_file():
        return arrow.read_hugging_face
    if any((path / name).is_dir() for name in clip_retrieval.KINDS):
        return clip_retrieval.read_clip_retrieval
    return None


def reader_for(path: Path) -> Reader:
    if reader := find_reader(path):
        return reader
    files = islice(path.rglob("*"), 1000) if path.is_dir() else [path]
    if any((guess_type(file.name)[0] or "").startswith("image/") for file in files):
        raise PairmineError(
            "it holds images, not embeddings. Encode them with `pairmine embed`, and give the "
            "store that it writes."
        )
    raise PairmineError(
        f"it is not a store and {'holds no' if path.is_dir() else 'is not a'} file of a known "
        f"format. Save the embeddings as one of {' '.join(READERS)}, or for images use "
        "`pairmine embed`."
    )
