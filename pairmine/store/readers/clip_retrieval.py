"""clip-retrieval's folders: `img_emb/img_emb_N.npy` beside `metadata/metadata_N.parquet`."""

from collections.abc import Iterator
from pathlib import Path

from pairmine.errors import PairmineError, listing, require_choice
from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.readers.matrices import from_matrix
from pairmine.store.readers.numpy import map_npy
from pairmine.store.tables import read_table, reading

KINDS = ("img_emb", "text_emb")


def read_clip_retrieval(path: Path, columns: Columns) -> Iterator[Batch]:
    present = [kind for kind in KINDS if (path / kind).is_dir()]
    kind = columns.embedding or present[0]
    require_choice("--embedding-column", kind, present)
    matrices, tables = _numbered(path / kind, ".npy"), _numbered(path / "metadata", ".parquet")
    if tables and (lone := sorted(matrices.keys() ^ tables.keys())):
        raise PairmineError(
            f"the parts {listing(lone)} are in only one of {kind}/ and metadata/. "
            "Restore or remove them."
        )
    for number, file in sorted(matrices.items()):
        with reading(file):
            matrix, table = map_npy(file), read_table(tables[number]) if tables else None
            if table is not None and len(table) != len(matrix.values):
                raise PairmineError(
                    f"it has {len(matrix.values):,} rows but {tables[number].name} has "
                    f"{len(table):,}. Compute that part again."
                )
            yield from from_matrix(matrix, table)


def _numbered(folder: Path, suffix: str) -> dict[int, Path]:
    """By number, since the two folders need not pad it alike."""
    files = folder.glob(f"{folder.name}_[0-9]*{suffix}")
    return {int(file.stem.rpartition("_")[2]): file for file in files}
