"""The three loops that mining spends its time in: products, selection and rescoring."""

import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from pairmine.devices import spans
from pairmine.store import Vectors

# Without VNNI, x86 adds two uint8 x int8 products in a saturating int16. Codes within this limit,
# shifted to be unsigned on one side, cannot overflow it: 2 * 180 * 90 < 2 ** 15.
CODE_LIMIT = 90
RESCORE_PAIRS = 1 << 13

Product = Callable[[torch.Tensor], torch.Tensor]

# Raised once per process, by whichever thread first builds a sparse tensor.
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


def product_with(block: torch.Tensor, bias: torch.Tensor) -> Product:
    """Prepare `queries -> queries @ block.T + bias` in float32, for int8 or float32 rows."""
    if block.dtype == torch.int8 and int8_is_usable():
        return _int8_product_with(block, bias)
    columns = block.float().T
    return lambda queries: torch.addmm(bias, queries.float(), columns)


def _int8_product_with(block: torch.Tensor, bias: torch.Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(block, None)
    scale, zero = torch.ones(1), torch.zeros(1, dtype=torch.long)
    bias = bias - CODE_LIMIT * block.sum(dim=1, dtype=torch.int32)

    def product(queries: torch.Tensor) -> torch.Tensor:
        unsigned = queries.view(torch.uint8) + CODE_LIMIT
        return torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 0, packed, scale, zero, bias, 1.0, 0, torch.float32, "none", [], ""
        )

    return product


@cache
def int8_is_usable() -> bool:
    """Whether oneDNN's int8 product exists here and is exact on the worst codes."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    signs = torch.tensor([[1] * 64, [-1] * 64, [1, -1] * 32] * 11)
    codes = (signs * CODE_LIMIT).to(torch.int8)
    try:
        result = _int8_product_with(codes, torch.zeros(len(codes)))(codes)
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(result, codes.float() @ codes.float().T)


def at_least(scores: torch.Tensor, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each score that reaches its row's limit."""
    places = np.flatnonzero(scores.numpy() >= limits[:, None])
    return np.divmod(places.astype(np.int32), np.int32(scores.shape[1]))


def cosines(vectors: Vectors, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The true cosine of each pair; quickest when nearby pairs share rows.

    A pair's result does not depend on which others are computed with it, so every engine and
    every tiling gives the same number.
    """
    result = np.empty(len(i), np.float32)
    for span in spans(len(i), RESCORE_PAIRS):
        left, left_places = _distinct(i[span])
        right, right_places = _distinct(j[span])
        entries, places = _distinct(left_places << 16 | right_places)
        pattern = torch.sparse_csr_tensor(
            torch.from_numpy(np.searchsorted(entries, np.arange(len(left) + 1) << 16)),
            torch.from_numpy(entries & 0xFFFF),
            torch.zeros(len(entries)),
            (len(left), len(right)),
            check_invariants=False,
        )
        dots = torch.sparse.sampled_addmm(pattern, vectors.unit(left), vectors.unit(right).T)
        result[span] = dots.values().numpy()[places]
    return result.clip(-1, 1, out=result)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(rows, return_inverse=True)` for under 2 ** 16 rows, by a quicker sort."""
    packed = rows.astype(np.int64) << 16 | np.arange(len(rows))
    packed.sort()
    ordered = packed >> 16
    first = np.ones(len(rows), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    places = np.empty(len(rows), np.int64)
    places[packed & 0xFFFF] = np.cumsum(first) - 1
    return ordered[first], places
