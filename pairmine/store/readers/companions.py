"""Files in a folder that hold a column of another, as `y_train.npy` does for `X_train.npy`."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

from pairmine.errors import PairmineError
from pairmine.store.readers import Source
from pairmine.store.readers.numpy import map_npy
from pairmine.store.splits import USUAL_NAMES, split_in, words_of
from pairmine.store.tables import reading
from pairmine.store.tables.delimited import LABEL_NAMES
from pairmine.store.tables.suffixes import TABLE_SUFFIXES, suffix_of

LABEL_WORDS = set(LABEL_NAMES) - {"class", "category"}  # class_3.npy holds one class's rows
ID_WORDS = {"id", "ids"}
TABLE_WORDS = {"meta", "metadata"}
MATRIX_WORDS = {"x", "emb", "embs", "embedding", "embeddings", "feats", "features", "vectors"}
ARRAYS = (".npy", ".npz", ".pt", ".pth", ".safetensors")


def with_companions(sources: list[Source], root: Path) -> list[Source]:
    """The sources, less those that go with exactly one other and are now among its `sides`."""
    stems = {source.path.with_suffix("") for source in sources if suffix_of(source.path) in ARRAYS}
    columns = {source.path: _column_in(source, root, stems) for source in sources}
    owners = defaultdict(list)
    for source in sources:
        if not columns[source.path]:
            for key in _keys(source.path.relative_to(root)):
                owners[key].append(source)
    taken = set()
    for path, column in columns.items():
        keys = _keys(path.relative_to(root)) if column else []
        found = next((owners[key] for key in keys if owners[key]), [])
        if column and len(found) == 1:
            if column in found[0].sides.values():
                raise PairmineError(
                    f"Several files in {root} could hold the {column} of {found[0].path.name}. "
                    "Name the embeddings' file, and give the right one with --labels."
                )
            found[0].sides[path] = column
            taken.add(path)
    return [source for source in sources if source.path not in taken]


def _words(path: Path) -> list[str]:
    return words_of(str(path.with_name(path.name.partition(".")[0])))


def _column_in(source: Source, root: Path, stems: set[Path]) -> str | None:
    """What the file would be called as a column, or None if it holds embeddings."""
    path, suffix = source.path, suffix_of(source.path)
    if path.is_dir() or source.fields or not source.ordered:
        return None
    words = _words(path.relative_to(root))
    named = set() if MATRIX_WORDS.intersection(words) or "with" in words else set(words)
    if named & LABEL_WORDS:
        return "label"
    if suffix in TABLE_SUFFIXES and (named & TABLE_WORDS or path.with_suffix("") in stems):
        return "metadata" if suffix != ".txt" else None
    if suffix == ".npy":
        with reading(path):
            shape = map_npy(path).values.shape
        if len(shape) != 1 or not shape[0]:
            return None
    elif suffix != ".txt" or not named & {*ID_WORDS, "paths", "filenames"}:
        return None
    rest = [word for word in _words(Path(path.name)) if word not in USUAL_NAMES and word.isalpha()]
    return "id" if ID_WORDS.intersection(rest[-1:]) else "_".join(rest) or "label"


def _keys(path: Path) -> list[Hashable]:
    """What a file and its companion have in common, from the most telling to the least."""
    words, split = _words(path), split_in(str(path))
    numbers = tuple(int(word) for word in words if word.isdigit())
    rest = frozenset(words) - LABEL_WORDS - TABLE_WORDS - MATRIX_WORDS - {"ids"}
    return [(split, rest), (split, path.parent, numbers), (split, numbers), (split,)]
