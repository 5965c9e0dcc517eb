"""`mine_pairs` and `estimate_mining`. They check the options before anything slow is loaded."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pairmine.errors import PairmineError, require_options
from pairmine.mining.budget import Estimate
from pairmine.mining.options import ALL, Options, takes
from pairmine.mining.pairs import Pairs, SavedPairs
from pairmine.runtime.cluster import run_job
from pairmine.runtime.files.paths import Address, Location, is_paths, locate, locate_all
from pairmine.runtime.outputs import check_target, lock_output
from pairmine.runtime.runner import Workers
from pairmine.store import Store, as_store
from pairmine.store.store import account


@takes(ALL, and_others=True)
def mine_pairs(
    X: Any,
    y: Any = None,
    *,
    split: str | None = None,
    cluster: str | None = None,
    output: Address | None = None,
    overwrite: bool = False,
    work: Location | None = None,
    **options: Any,
) -> Pairs:
    """Find close pairs from different classes, and sample distant pairs within each class.

    Args:
        X: Embeddings (rows x width), or a store or path that holds them with their labels.
        y: A label for each row, integers or strings.
        split: The split to mine. The default is "train" if there is a split column.
        cluster: Run on the Ray cluster at this address, or on a new one for "local".
        output: Also save the pair set here; `overwrite` lets it replace an earlier one. With
            it, finished tiles are kept, and the same call resumes an interrupted run.
        work: For a larger job with no `output` here: the folder for those checkpoints.
        options: Those below, and those of `open`, such as `label_column` and `skip_invalid`.
    """
    request = _Request.checked(X, y, split, options)
    if output is not None:
        check_target(output, "pair set", overwrite)
        output = output if cluster is None else locate(output).resolve()
    job = partial(request.mine, output, overwrite, work)
    return run_job(job, cluster, request.options.device, output)


@takes(ALL, and_others=True)
def estimate_mining(
    X: Any, y: Any = None, *, split: str | None = None, cluster: str | None = None, **options: Any
) -> Estimate:
    """Estimate a `mine_pairs` call with the same options. Nothing is written."""
    request = _Request.checked(X, y, split, options)
    return run_job(request.estimate, cluster, request.options.device)


def training_rows(store: Store, split: str | None) -> Store:
    """The labelled rows of the training split, which must hold two classes or more."""
    store = store.split(split, default="train").labelled()
    if len(store.classes) < 2:
        raise PairmineError(
            f"Every row has the label {store.classes.tolist()[0]!r}, and with one class there are "
            "no cross-class pairs. Check --label-column and --split."
        )
    return store


@dataclass(frozen=True)
class _Request:
    """A call's arguments. It can be sent to a cluster, and the rows are then read there."""

    X: Any
    y: Any
    split: str | None
    reading: dict[str, Any]
    options: Options

    @staticmethod
    def checked(X: Any, y: Any, split: str | None, given: dict[str, Any]) -> "_Request":
        options = Options(**{each.name: given.pop(each.name) for each in ALL if each.name in given})
        require_options(given, as_store)
        # An s3:// address gets its server from the user's environment, not from a cluster's.
        if given.get("labels") is not None:
            given["labels"] = locate(given["labels"])
        return _Request(locate_all(X) if is_paths(X) else X, y, split, given, options)

    def mine(
        self, output: Address | None, overwrite: bool, work: Location | None, workers: Workers
    ) -> Pairs:
        from pairmine.mining.run import mine

        if output is not None:
            with lock_output(output, "pair set", overwrite) as lock:
                pairs = self.mine(None, False, lock.work, workers)
                pairs.save(lock, overwrite=overwrite)
            return SavedPairs(lock.target, pairs.info) if workers.remote else pairs
        store = self._rows()
        pairs = mine(store, self.options, workers, work)
        # A caller who chose the rows knows of the others.
        if not (isinstance(self.X, Store) and len(self.X) == len(store)):
            pairs.info["notes"] += account(store)
        return pairs

    def estimate(self, workers: Workers) -> Estimate:
        from pairmine.mining.plan import estimate

        return estimate(self._rows(), self.options, workers)

    def _rows(self) -> Store:
        return training_rows(as_store(self.X, self.y, **self.reading), self.split)
