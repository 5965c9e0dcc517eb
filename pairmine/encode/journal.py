"""Embeddings that exist already, found by the checksum of their image's bytes."""

import json
import logging
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from pairmine.devices import spans
from pairmine.errors import PairmineError
from pairmine.store import Store, Vectors
from pairmine.store import open as open_store
from pairmine.store.batches import Batch
from pairmine.store.shards import write_store

log = logging.getLogger("pairmine")

CHECKSUM = "checksum"
SAVE_SECONDS = 60.0
ROWS_PER_BATCH = 8192


def short_digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True, default=str).encode())


class Journal:
    """An earlier store's rows, and new rows saved as small stores in a folder beside the output."""

    def __init__(self, output: Path, record: dict[str, Any], earlier: Store | None) -> None:
        self.folder = output.with_name(f"{output.name}.encoding-{short_digest(record)}")
        # A place that cannot be written to should fail now, before any encoding.
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
        self.places: dict[str, int] = {}
        self.chunks: list[np.ndarray] = []
        self.rows = 0
        self.unsaved: list[Batch] = []
        self.saved_at = time.monotonic()
        if earlier is not None:
            self._include(earlier)
        for part in sorted(self.folder.glob("part-*")):
            try:
                self._include(open_store(part))
            except PairmineError:  # a power cut can leave the last part unwritten
                log.warning("%s is damaged, so its images are encoded again.", part)

    def __contains__(self, checksum: str) -> bool:
        return checksum in self.places

    def add(self, checksums: Sequence[str], vectors: np.ndarray) -> None:
        self.unsaved.append(Batch(vectors, pa.table({CHECKSUM: checksums})))
        if time.monotonic() - self.saved_at >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self.unsaved:
            part = self.folder / f"part-{uuid.uuid4().hex}"
            write_store(self.unsaved, part)
            self._include(open_store(part))
        self.unsaved, self.saved_at = [], time.monotonic()

    def batches(self, table: pa.Table) -> Iterator[Batch]:
        """The rows of `table`, each with the embedding that its checksum stands for."""
        vectors = Vectors(self.chunks)
        for span in spans(len(table), ROWS_PER_BATCH):
            places = [self.places[checksum] for checksum in table[CHECKSUM][span].to_pylist()]
            yield Batch(vectors.raw(np.array(places)), table[span])

    def discard(self) -> None:
        self.chunks.clear()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _include(self, store: Store) -> None:
        checksums = store.column(CHECKSUM).to_pylist()
        self.places.update(zip(checksums, range(self.rows, self.rows + len(store)), strict=True))
        self.chunks += store.vectors.chunks
        self.rows += len(store)
