"""Embeddings that were saved as text. Nothing is evaluated."""

import re
from base64 import b64decode
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

NUMPY_SCALAR = re.compile(r"np\.float\d+\(([^()]*)\)")
CONSTRUCTOR = re.compile(r"(?:array|tensor)\((\[.*\])(?:,[^\[\]]*)?\)", re.DOTALL)
BASE64 = re.compile(r"[A-Za-z0-9+/]{11,}={0,2}")


def parse_cells(cells: Iterable[str | None]) -> tuple[pa.Array, dict[int, str]]:
    """Each cell as a list of numbers, and why those left null could not be read."""
    rows: list[np.ndarray | None] = []
    faults = {}
    for row, cell in enumerate(cells):
        try:
            rows.append(_numbers(cell or ""))
        except ValueError as error:
            rows.append(None)
            faults[row] = str(error)
    return pa.array(rows, pa.list_(pa.float64())), faults


def _decoded(cell: str) -> np.ndarray:
    """Base64 of float32, as embedding services send it. Other bytes come out as absurd sizes."""
    content = b"" if len(cell) % 4 else b64decode(cell)
    values = np.frombuffer(content if len(content) % 4 == 0 else b"", "<f4")
    if not len(values) or not 1e-8 < np.abs(values).max() < 1e8:
        raise ValueError("is neither a list of numbers nor base64 of float32")
    return values.astype(np.float64)


def _numbers(cell: str) -> np.ndarray:
    if "..." in cell:
        raise ValueError("was shortened with '...' when saved, so save it again with .tolist()")
    if BASE64.fullmatch(cell) and not cell.isdigit():
        return _decoded(cell)
    text = NUMPY_SCALAR.sub(r"\1", cell.strip())
    if call := CONSTRUCTOR.fullmatch(text):
        text = call[1]
    while text[:1] + text[-1:] in ("[]", "()", "{}"):
        text = text[1:-1].strip()
    # One separator only, or decimal commas would pass for twice as many numbers.
    parts = text.split(",") if "," in text else text.replace(";", " ").split()
    try:
        return np.array(parts, np.float64)
    except ValueError as error:
        culprit = str(error).partition(": ")[2][:40]
        raise ValueError(f"holds {culprit}, which is not a number") from error
