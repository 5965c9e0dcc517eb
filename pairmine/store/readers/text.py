"""Embeddings in CSV and JSON Lines."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pairmine.store.batches import Batch
from pairmine.store.columns import Columns
from pairmine.store.records import embedding_names, embeddings_in, from_table
from pairmine.store.tables import text_pieces, whole


def read_json_lines(path: Path, columns: Columns) -> Iterator[Batch]:
    for piece in text_pieces(path):
        yield from from_table(piece, columns)


def read_delimited(path: Path, columns: Columns) -> Iterator[Batch]:
    """Two passes, since whether a column is of integers depends on all its cells."""
    first = next(filter(len, text_pieces(path)), None)
    if first is None:
        return
    names = embedding_names(first.to_batches()[0], columns)
    others = whole((piece.drop_columns(names) for piece in text_pieces(path)), path)
    done = 0
    for piece in filter(len, text_pieces(path)):
        batch = embeddings_in(piece.select(names).to_batches()[0])
        yield replace(batch, table=others.slice(done, len(batch)))
        done += len(batch)
