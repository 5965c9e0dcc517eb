"""Choosing an engine and running it."""

from dataclasses import dataclass, field, replace

import numpy as np

from pairmine.mining import exact, ivf
from pairmine.mining.audit import EXACT, Recall
from pairmine.mining.budget import Budget
from pairmine.mining.codes import codes_by_class
from pairmine.mining.costs import Costs
from pairmine.mining.edges import Edges
from pairmine.mining.gpu import ClusterGpuKernels, GpuKernels
from pairmine.mining.index import open_index
from pairmine.mining.kernels import Kernels
from pairmine.mining.screen import PlainScreen
from pairmine.mining.selection import Selection, cross_pairs
from pairmine.mining.survey import Survey
from pairmine.mining.tiles import Job
from pairmine.runtime.commit import MANIFEST
from pairmine.runtime.files.paths import Location
from pairmine.runtime.machine import resolve_device
from pairmine.runtime.runner import Runner
from pairmine.store import Vectors

FEWEST_INDEXED = 256
WORTH_A_GPU = 1e12  # multiplications in a float32 search


@dataclass(frozen=True)
class Found:
    """`edges` is sorted. For neighbours it runs from each row (i) to its neighbours (j)."""

    edges: Edges
    engine: str
    recall: Recall
    notes: list[str]
    scanned: float = 1.0  # the share of an exact search's comparisons that were made


@dataclass
class Miner:
    """Finds push pairs among `vectors`, whose `labels` are class numbers."""

    vectors: Vectors
    labels: np.ndarray
    selection: Selection
    engine: str = "auto"
    recall: float = 0.99
    memory: int | str | None = None
    index_folder: Location | None = None
    seed: int = 0
    device: str = "cpu"
    runner: Runner = field(default_factory=Runner)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.budget = Budget.of(self.memory, len(self.vectors))
        screen, kernels = PlainScreen(self.vectors), self._kernels()
        self.job = Job(self.vectors, self.labels, screen, self.budget, kernels, self.runner)
        self.survey = Survey(self.vectors, self.labels)
        self.costs = Costs(self.survey, self.selection, self.job.kernels, self._wanted())

    def run(self) -> Found:
        slack = 1.5 if self.selection.push_above is not None else 1  # that count is an estimate
        self.budget.require_pairs(self.costs.wanted, slack)
        if self.tries_index() and (found := self._indexed()):
            return found
        job, (width, _) = self.job, self.costs.exact_plan
        if width:
            job = replace(job, screen=codes_by_class(job, self.survey.encoder(width)))
        return Found(exact.mine(job, self.selection), "exact", EXACT, self.notes)

    @property
    def has_index(self) -> bool:
        return self.index_folder is not None and (self.index_folder / MANIFEST).is_file()

    def tries_index(self) -> bool:
        if self.engine == "exact":
            return False
        if self.recall == 1 or len(self.vectors) < FEWEST_INDEXED:
            self._went_exact("an index cannot promise this recall on these rows")
            return False
        if self.engine == "faiss":
            return True
        width, cost = self.costs.exact_plan
        return width is not None and self.costs.at_best(self.recall, self.has_index) < cost

    def worth_searching(self, comparisons: float) -> bool:
        """Whether a tuned search that makes this many comparisons beats going exact."""
        if self.engine == "faiss":
            return comparisons < 0.9 * self.costs.comparisons
        rest = self.costs.searching(comparisons) + self.costs.sampling(self.recall)
        return rest < self.costs.exact_plan[1]

    def _indexed(self) -> Found | None:
        index = open_index(self.index_folder, self.survey, self.job, self.notes)
        search = ivf.Search(
            self.job, index, self.selection, self.recall, self.seed, self.costs.wanted
        )
        if not search.can_tune:
            self._went_exact("there are too few pairs to tune the index for this recall")
            return None
        for caution in (1, 5):
            comparisons = search.tune(caution)
            if not self.worth_searching(comparisons):
                self._went_exact("the index would not save work at this recall")
                return None
            edges, recall, passed = search.run()
            if passed:
                scanned = comparisons / self.costs.comparisons
                return Found(edges, "faiss", recall, self.notes, scanned)
            self.notes.append(f"Searched again: the audit measured a recall of {recall}.")
        self._went_exact("the index did not reach this recall")
        return None

    def _kernels(self) -> Kernels:
        if (workers := self.runner.workers).remote:
            return ClusterGpuKernels(workers.gpus, workers.slots) if workers.gpus else Kernels()
        on_gpu = resolve_device(self.device).type == "cuda"
        # Starting a GPU takes longer than a small job, so one is used unasked only for large ones.
        large = cross_pairs(self.labels) * self.vectors.width > WORTH_A_GPU
        return GpuKernels.on_all() if on_gpu and (large or self.device == "cuda") else Kernels()

    def _went_exact(self, reason: str) -> None:
        if self.engine == "faiss":
            self.notes.append(f"Used exact search, since {reason}.")

    def _wanted(self) -> float:
        if self.selection.push_above is not None:
            return exact.count_above(self.job, self.selection.push_above)
        if k := self.selection.neighbors:
            sizes = np.bincount(self.labels)
            return int(sizes @ np.minimum(min(k, len(self.labels)), len(self.labels) - sizes))
        return min(self.selection.push_pairs or 0, cross_pairs(self.labels))
