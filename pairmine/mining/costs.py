"""A model of how long mining takes, by which the engine and the code width are chosen.

Costs are nanoseconds of one core, from constants rather than timings, so that the same input
always gets the same plan. Only their ratios decide anything.
"""

from dataclasses import dataclass
from functools import cached_property

from pairmine.mining import ivf
from pairmine.mining.index import TRAINING_ROUNDS, TRAINING_ROWS_PER_CELL, cell_count
from pairmine.mining.kernels import FLOAT_MULTIPLY, SELECT, Kernels
from pairmine.mining.selection import Selection, cross_pairs
from pairmine.mining.survey import Survey

READ = 0.8  # fetching and normalising one value of a row
BLOCK = 700e3  # Python's work for one block of the index
MERGE = 150  # sorting and tabulating one pair
# Neighbours are rescored before each row's bar has reached its final height.
EARLY_NEIGHBOURS = 4


@dataclass(frozen=True)
class Costs:
    survey: Survey
    selection: Selection
    kernels: Kernels
    wanted: float  # about how many pairs will be returned

    @cached_property
    def comparisons(self) -> int:
        """What an exact search compares. Neighbours are sought from both ends of a pair."""
        return cross_pairs(self.survey.labels) * (2 if self.selection.neighbors else 1)

    @cached_property
    def exact_plan(self) -> tuple[int | None, float]:
        """The best code width for an exact search (None for plain float32), and its cost."""
        scan = self.comparisons * (self._width * FLOAT_MULTIPLY + SELECT)
        plans: dict[int | None, float] = {None: scan + self._rescoring(self.wanted)}
        if scan > 2 * (self._surveying + self._encoding(128)):
            for width in self.survey.widths:
                plans[width] = self._encoding(width) + self._screened(width, 1.0)
        return min(plans.items(), key=lambda plan: plan[1])

    def indexing(self) -> float:
        cells = cell_count(self._rows)
        training = cells**2 * TRAINING_ROWS_PER_CELL * TRAINING_ROUNDS * FLOAT_MULTIPLY * 2
        assigning = self._rows * cells * self.kernels.score_cost(self._index_width)
        return self._encoding(self._index_width) + training * self._index_width + assigning

    def sampling(self, recall: float) -> float:
        """One exact sample: the tuning's or the audit's."""
        share = min(ivf.TUNING_MISSES / (1 - recall) / max(self.wanted, 1), ivf.TUNING_SHARE)
        return self._screened(self._index_width, share) + 40e6

    def searching(self, comparisons: float) -> float:
        width, cells = self._index_width, cell_count(self._rows)
        probing = 2 * cells * (self._rows * self.kernels.score_cost(width) + BLOCK)
        probing *= 3 if self.selection.neighbors else 1
        # Each pair may be met from both of its rows.
        survivors = 1.4 * (self._survivors[width] * self.comparisons * self.wanted) ** 0.5
        return probing + comparisons * self.kernels.score_cost(width) + self._rescoring(survivors)

    def at_best(self, recall: float, indexed: bool) -> float:
        """The whole indexed search, on data that suits an index."""
        scanned = self.comparisons * (0.2 if self.selection.neighbors else 0.02)
        building = 0 if indexed else self.indexing()
        return building + 2 * self.sampling(recall) + self.searching(scanned)

    @property
    def overhead(self) -> float:
        """What every plan spends besides its search."""
        surveying = self._surveying if self.exact_plan[0] else 0
        return surveying + self.wanted * MERGE + self._rows * self._width * (READ + 4)

    def _screened(self, width: int, share: float) -> float:
        scan = self.comparisons * self.kernels.score_cost(width)
        return share * (scan + self._rescoring(self.comparisons * self._survivors[width]))

    def _rescoring(self, pairs: float) -> float:
        pairs *= EARLY_NEIGHBOURS if self.selection.neighbors else 1
        # The more pairs a row has, the more often it is already at hand.
        reads = 2 / (1 + (pairs / self._rows) ** 0.5 / 2)
        return pairs * (100 + self._width * (0.1 + READ * reads))

    def _encoding(self, width: int) -> float:
        return self._rows * (self._width * (2 * READ + width * FLOAT_MULTIPLY) + 3 * width)

    @property
    def _surveying(self) -> float:
        return 20e6 + self._width**2 * (100 + 0.3 * self._width)

    @cached_property
    def _survivors(self) -> dict[int, float]:
        share = min(1.0, max(self.wanted, 1) / self.comparisons)
        return self.survey.survivors(share, per_row=bool(self.selection.neighbors))

    @cached_property
    def _index_width(self) -> int:
        return self.survey.index_width()

    @property
    def _rows(self) -> int:
        return len(self.survey.vectors)

    @property
    def _width(self) -> int:
        return self.survey.vectors.width
