"""How a run's memory is shared out."""

from dataclasses import dataclass

from pairmine.errors import PairmineError
from pairmine.mining.options import checked_bytes
from pairmine.runtime.machine import memory_limit

MAX_ROWS = 2**31 - 1
# Peak bytes, measured: bookkeeping for a row, and a pair on its way through sorting to a table.
ROW_BYTES = 80
PAIR_BYTES = 80
CODE_SHARE = 0.35
RESERVED_BYTES = 768 << 20  # for Python, its libraries and the tiles in hand


@dataclass(frozen=True)
class Budget:
    """Bytes of working memory. Mapped files, which the system can evict, do not count."""

    total: int
    rows: int

    @staticmethod
    def of(memory: int | str | None, rows: int) -> "Budget":
        """`memory` is bytes or a size such as "4G"; None is up to half of the process's limit."""
        if memory is None:
            limit = memory_limit()
            memory = max(limit // 8, min(limit // 2, limit - RESERVED_BYTES))
        budget = Budget(checked_bytes("memory", memory), rows)
        if rows > MAX_ROWS:
            raise PairmineError(f"One run takes at most {MAX_ROWS:,} rows, not {rows:,}.")
        if budget.pairs < 1:
            raise PairmineError(
                f"{rows:,} rows need at least {size(budget.needed(rows))} of memory, and the "
                f"budget is {size(budget.total)}. Raise --memory."
            )
        return budget

    @property
    def pairs(self) -> int:
        """The most pairs that fit."""
        return int(self.total * (1 - CODE_SHARE) - self.rows * ROW_BYTES) // PAIR_BYTES

    def needed(self, pairs: float) -> int:
        return int((self.rows * ROW_BYTES + pairs * PAIR_BYTES) / (1 - CODE_SHARE))

    def require_pairs(self, pairs: float, slack: float = 1) -> None:
        """Refuse more pairs than fit; an estimate gets `slack` times the room."""
        if pairs > self.pairs * slack:
            raise PairmineError(
                f"This selects about {round(pairs):,} pairs or more, which need "
                f"{size(self.needed(pairs))} of memory; the budget is {size(self.total)}. "
                f"Select fewer (up to --push-pairs {self.pairs} fit), or raise --memory."
            )

    def holds_codes(self, width: int) -> bool:
        return self.rows * width <= self.total * CODE_SHARE


@dataclass(frozen=True)
class Estimate:
    """`memory` is working memory and `disk` the pair set plus any new index, both in bytes."""

    engine: str
    pairs: int
    seconds: float
    memory: int
    disk: int
    fits: bool  # whether the pairs fit the memory budget; if not, the run is refused

    def __str__(self) -> str:
        text = (
            f"About {self.pairs:,} push pairs, by the {self.engine} engine, in "
            f"{self.seconds:,.1f} s with {size(self.memory)} of memory and "
            f"{size(self.disk)} of disk."
        )
        return text if self.fits else f"{text}\nThat exceeds --memory, so it would be refused."


def size(count: float) -> str:
    """Bytes, in the notation that `--memory` takes."""
    power = min(4, max(0, (int(count).bit_length() - 1) // 10))
    return f"{count / 1024**power:.1f}{'BKMGT'[power]}"
