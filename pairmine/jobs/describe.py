"""What a path holds."""

from typing import Any

import numpy as np

from pairmine.mining import Pairs
from pairmine.outputs import INDEX_FOLDER, PathLike, kind_of, read_manifest
from pairmine.store import Store, as_store
from pairmine.store.store import encode


def info(path: PathLike | Store) -> dict[str, Any]:
    """Describe a store or embedding file, a pair set, a model or a run."""
    kind = None if isinstance(path, Store) else kind_of(path)
    if isinstance(path, Store) or kind in (None, "store"):
        return _describe_store(as_store(path))
    if kind == "pair set":
        return {"kind": kind, **Pairs.load(path).info}
    assert kind is not None
    manifest = read_manifest(path, kind)
    if kind == "model":
        return {"kind": kind, "classes": manifest["classes"], **manifest["info"]}
    return {"kind": manifest.pop("pairmine"), **manifest}


def _describe_store(store: Store) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "kind": "store" if store.path else "embeddings",
        "rows": len(store),
        "width": store.width,
        "dtype": str(store.vectors.dtype),
        "columns": store.column_names,
    }
    if skipped := int(store.vectors.starts[-1]) - len(store):
        facts["rows_left_out"] = skipped
    for key, name in (("classes", "label"), ("splits", "split")):
        if name in store.column_names:
            values, codes = encode(store.column(name))
            missing, *counts = np.bincount(codes + 1).tolist()
            facts[key] = dict(zip(map(str, values.tolist()), counts, strict=True))
            facts |= {f"rows_without_{name}": missing} if missing else {}
    if store.path:
        facts["shards"] = len(store.vectors.chunks)
        facts["indexes"] = len(list((store.path / INDEX_FOLDER).glob("[!.]*")))
    return facts | ({"encoder": store.encoder} if store.encoder else {})
