"""The single pass in which incoming rows are checked and fingerprinted."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from pairmine.errors import PairmineError
from pairmine.store.batches import Batch, piece_spans
from pairmine.store.columns import Columns, assign_roles
from pairmine.store.tables.embeddings import from_lists

log = logging.getLogger("pairmine")

LEFT_OUT = "was left out of its store"
DIGEST_BLOCK = 1 << 16


@dataclass
class Checker:
    """Passes on batches of one width, with their roles assigned and their faults listed."""

    columns: Columns = field(default_factory=Columns)
    skip_invalid: bool = False
    width: int | None = None
    rows: int = 0
    usable: int = 0
    skipped: int = 0
    examples: list[str] = field(default_factory=list)

    def check(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        waiting: list[Batch] = []  # unreadable rows cannot tell the width
        for batch in filter(len, batches):
            waiting.append(batch)
            if self.width or len(batch.faults) < len(batch) or not self.skip_invalid:
                self.width = self.width or batch.vectors.shape[1]
                yield from map(self._check, waiting)
                waiting = []
        yield from map(self._check, waiting)
        examples = "; ".join(self.examples)
        if not self.usable:
            detail = f" ({examples})" if examples else ""
            raise PairmineError(f"The data has no usable rows{detail}. Check the input.")
        if self.skipped:
            log.warning("Skipped %d invalid rows: %s.", self.skipped, examples)

    def _check(self, batch: Batch) -> Batch:
        batch = _of_width(batch, self.width or batch.vectors.shape[1])
        faults = batch.faults if batch.checked else find_faults(batch.vectors) | batch.faults
        batch = replace(batch, table=assign_roles(batch.table, self.columns), faults=faults)
        new = sorted(row for row, reason in faults.items() if reason != LEFT_OUT)
        for row in new[: 5 - len(self.examples)]:
            name = f"row {self.rows + row}"
            if "id" in batch.table.column_names:
                name = f"id {batch.table['id'][row].as_py()!r} ({name})"
            self.examples.append(f"{name} {faults[row]}")
        if new and not self.skip_invalid:
            raise PairmineError(
                f"Some rows are invalid: {'; '.join(self.examples)}. "
                "Fix them, or pass --skip-invalid to leave them out."
            )
        self.rows += len(batch)
        self.usable += len(batch) - len(faults)
        self.skipped += len(new)
        return batch


def _of_width(batch: Batch, width: int) -> Batch:
    """A reader judges lengths by one batch alone, so its verdict may need to be revised."""
    found = batch.vectors.shape[1]
    if found == width:
        return batch
    if batch.ragged is not None:
        redone = from_lists(batch.ragged, width)
        kept = {row: why for row, why in batch.faults.items() if " values, not " not in why}
        return replace(redone, table=batch.table, faults=redone.faults | kept)
    faults = dict.fromkeys(range(len(batch)), f"has {found} values, not {width}")
    return Batch(np.zeros((len(batch), width), batch.vectors.dtype), batch.table, faults)


def find_faults(vectors: np.ndarray) -> dict[int, str]:
    """Every row that has no direction, with the reason."""
    faults = {}
    for span in piece_spans(len(vectors), vectors[:1].nbytes):
        for row in (np.flatnonzero(~_surely_valid(vectors[span])) + span.start).tolist():
            if not np.isfinite(vectors[row]).all():
                faults[row] = "holds NaN or infinity"
            elif not vectors[row].any():
                faults[row] = "is all zeros"
    return faults


def _surely_valid(rows: np.ndarray) -> np.ndarray:
    """One quick pass. It also doubts rows whose squares overflow or vanish."""
    if rows.dtype == np.float16:
        # Arithmetic in float16 is slow. Without its sign, a float's bits order as its magnitude
        # does, and NaN sorts above infinity, 0x7C00.
        peaks = (rows.view(np.int16) & 0x7FFF).max(axis=1)
        return (peaks > 0) & (peaks < 0x7C00)
    with np.errstate(all="ignore"):
        squares = np.vecdot(rows, rows)
    return (squares > 0) & (squares < np.inf)


class Digest:
    """A hash of rows that does not depend on how they were cut into batches.

    It is chained from block to block of rows, so it can go on from `checkpoint`, its value at
    the end of the last full block, without the rows before that.
    """

    def __init__(self, checkpoint: str = "") -> None:
        self._start_block(checkpoint)

    def update(self, vectors: np.ndarray) -> None:
        while len(vectors):
            block, vectors = vectors[: self._room], vectors[self._room :]
            for span in piece_spans(len(block), block[:1].nbytes):
                self._hash.update(np.ascontiguousarray(block[span]).data)
            self._room -= len(block)
            if not self._room:
                self._start_block(str(self))

    def _start_block(self, checkpoint: str) -> None:
        self.checkpoint, self._room = checkpoint, DIGEST_BLOCK
        self._hash = xxhash.xxh3_128(checkpoint.encode())

    def __str__(self) -> str:
        return self._hash.hexdigest()
