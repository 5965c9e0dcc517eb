"""Embeddings on disk and in memory: Arrow shards, and readers for outside formats."""

from pairmine.store.in_memory import as_store, is_table
from pairmine.store.opening import import_data, open
from pairmine.store.store import Store
from pairmine.store.vectors import Vectors

__all__ = ["Store", "Vectors", "as_store", "import_data", "is_table", "open"]
