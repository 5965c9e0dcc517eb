"""The back end that tiles are written against, on the CPU. `cuda.py` has the other one.

It offers `gather` for rows, `multiply`, `select` for scores that reach a limit, `cosines` for
listed pairs, and `ranks` to sort them. All take and give tensors on its device.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from pairmine.mining.edges import Edges
from pairmine.runtime.machine import spans
from pairmine.store import Vectors
from pairmine.store.sorting import run_starts
from pairmine.store.vectors import ChunkedMatrix

# Without VNNI, x86 adds two uint8 x int8 products in a saturating int16. Codes within this limit,
# shifted to be unsigned on one side, cannot overflow it: 2 * 180 * 90 < 2 ** 15.
CODE_LIMIT = 90
# Nanoseconds of one core: a float32 multiplication in a product, and comparing a score.
FLOAT_MULTIPLY = 0.022
SELECT = 0.3
WORTH_PACKING = 1 << 26  # multiplications
PAD = 64
RESCORE_PAIRS = 1 << 13

R = TypeVar("R")
Product = Callable[[Tensor], Tensor]
Table = ChunkedMatrix | np.ndarray | Tensor

# Raised once per process, by whichever thread first builds a sparse tensor.
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


class TooDense(Exception):
    """Too many scores passed to hand back at once."""


class Backend:
    """The CPU. Its tensors share their memory with numpy, which does the quicker bookkeeping."""

    gpus = 0
    block_rows = 1024
    product_scores = 1 << 20  # enough to hide Python, and few enough to stay in the cache

    def score_cost(self, width: int) -> float:
        """Nanoseconds of one core to screen a pair of codes."""
        # Processors with AVX-512 nearly all have VNNI, which doubles int8's lead over float32.
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        return width * FLOAT_MULTIPLY / ((3.5 if wide else 1.9) if int8_is_usable() else 1) + SELECT

    def working(self) -> AbstractContextManager:
        """Entered by each thread around its use of the back end."""
        return torch.inference_mode()  # a tile makes many small calls, and this makes each cheaper

    def put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array if array.flags.writeable else array.copy())

    def gather(self, table: Table, rows: Tensor) -> Tensor:
        """Those rows of a table, which lies either on the host or on the device."""
        if isinstance(table, ChunkedMatrix):
            return torch.from_numpy(table.raw(rows.numpy()))
        array = table if isinstance(table, np.ndarray) else table.numpy()
        return torch.from_numpy(array.take(rows.numpy(), axis=0))

    def unit(self, vectors: Vectors, rows: Tensor) -> Tensor:
        """As `gather`, but in float32 and scaled to length 1."""
        return vectors.unit(rows.numpy())

    def multiply(self, block: Tensor, bias: Tensor, queries: int) -> Product:
        """Prepare `rows -> rows @ block.T + bias`, for about `queries` rows in all."""
        if queries * block.numel() <= WORTH_PACKING:
            return lambda rows: linear(rows.float(), block.float(), bias)
        if block.dtype == torch.int8 and int8_is_usable():
            return _int8_product_with(block, bias)
        columns, offsets = _padded(block.float(), bias)
        return lambda rows: linear(rows.float(), columns, offsets)[:, : len(block)]

    def select(self, scores: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        """The row and column of each score that reaches its row's limit, row by row."""
        places = np.flatnonzero(scores.numpy() >= limits.numpy()[:, None])
        rows, columns = np.divmod(places.astype(np.int32), np.int32(scores.shape[1]))
        return torch.from_numpy(rows), torch.from_numpy(columns)

    def argmax(self, scores: Tensor) -> Tensor:
        return torch.from_numpy(scores.numpy().argmax(axis=1))

    def cosines(self, vectors: Vectors, i: Tensor, j: Tensor) -> Tensor:
        """The true cosines of distinct pairs that come in runs of one `i` and share their `j`s.

        A pair's result does not depend on which others are computed with it, or on which way
        round it is, so every engine and every tiling gives the same number.
        """
        result = torch.empty(len(i), dtype=torch.float32)
        for span in spans(len(i), RESCORE_PAIRS):
            starts = run_starts(left := i.numpy()[span])
            right, places = _distinct(j.numpy()[span])
            a, a_norms = vectors.with_norms(left[starts[:-1]])
            b, b_norms = vectors.with_norms(right)
            layout = torch.from_numpy(starts), torch.from_numpy(places), torch.zeros(len(places))
            pattern = torch.sparse_csr_tensor(*layout, (len(a), len(b)), check_invariants=False)
            norms = np.repeat(a_norms.numpy(), np.diff(starts)) * b_norms.numpy()[places]
            result[span] = torch.sparse.sampled_addmm(pattern, a, b.T).values() / self.put(norms)
        return result.clamp_(-1, 1)

    def ranks(self, groups: Tensor, cosines: Tensor) -> Tensor:
        """Each cosine's rank within its group, the highest first. The earlier of a tie leads."""
        return torch.from_numpy(Edges(groups.numpy(), groups.numpy(), cosines.numpy()).ranks())

    def in_spans(self, queries: int, block: int, step: Callable[[slice], R]) -> Iterator[R]:
        """`step` on runs of a block's queries, halving any that is too dense or too large."""
        size = 1 << max(1, self.product_scores // block).bit_length() - 1
        waiting = [(start, min(queries, start + size)) for start in range(0, queries, size)][::-1]
        while waiting:
            start, stop = waiting.pop()
            try:
                result = step(slice(start, stop))
            except (TooDense, torch.OutOfMemoryError):
                if stop - start == 1:
                    raise
                middle = (start + stop) // 2
                waiting += [(middle, stop), (start, middle)]
            else:
                yield result


def _int8_product_with(block: Tensor, bias: Tensor) -> Product:
    width, count = block.shape[1], len(block)
    block, bias = _padded(block, bias)
    bias = bias - CODE_LIMIT * block.sum(dim=1, dtype=torch.int32)
    packed = torch.ops.onednn.qlinear_prepack(block, None)
    scale, zero = torch.ones(1), torch.zeros(1, dtype=torch.long)

    def product(rows: Tensor) -> Tensor:
        unsigned = torch.empty(len(rows) + -len(rows) % PAD, width, dtype=torch.uint8)
        torch.add(rows.view(torch.uint8), CODE_LIMIT, out=unsigned[: len(rows)])
        scores = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 0, packed, scale, zero, bias, 1.0, 0, torch.float32, "none", [], ""
        )
        return scores[: len(rows), :count]

    return product


def _padded(block: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    # oneDNN compiles a kernel for each new shape, and MKL is a third slower on odd ones.
    extra = -len(block) % (PAD // 2 if block.dtype == torch.int8 else 16)
    return pad(block, (0, 0, 0, extra)), pad(bias, (0, extra))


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


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(rows, return_inverse=True)` for under 2 ** 16 rows, by a quicker sort."""
    packed = rows.astype(np.int64) << 16 | np.arange(len(rows))
    packed.sort()
    starts = run_starts(packed >> 16)
    places = np.empty(len(rows), np.int64)
    places[packed & 0xFFFF] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return packed[starts[:-1]] >> 16, places
