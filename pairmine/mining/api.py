"""`mine_pairs` and `estimate_mining`. They check the options before anything slow is loaded."""

from dataclasses import fields
from functools import partial
from typing import Any

from pairmine.mining.budget import Estimate
from pairmine.mining.pairs import Pairs, SavedPairs
from pairmine.mining.request import Request
from pairmine.mining.selection import Selection
from pairmine.runtime.cluster import run_job
from pairmine.runtime.files.paths import Address, Location, locate
from pairmine.runtime.outputs import check_target, lock_output
from pairmine.runtime.runner import Workers


def mine_pairs(
    X: Any,
    y: Any = None,
    *,
    push_pairs: int | None = None,
    push_above: float | None = None,
    neighbors: int | None = None,
    pull_below: float | None = None,
    engine: str = "auto",
    recall: float = 0.99,
    memory: int | str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    split: str | None = None,
    seed: int = 0,
    output: Address | None = None,
    overwrite: bool = False,
    work: Location | None = None,
    **reading: Any,
) -> Pairs:
    """Find close pairs from different classes, and sample distant pairs within each class.

    Args:
        X: Embeddings (rows x width), or a store or path that holds them with their labels.
        y: A label for each row, integers or strings.
        push_pairs: Select this many of the closest cross-class pairs. The default is one for
            each row, but at most a tenth of all cross-class pairs.
        push_above: Or select every cross-class pair above this cosine.
        neighbors: Or select each row's nearest this many rows of other classes.
        pull_below: Pull partners lie below this cosine. The default is the first quartile of
            same-class cosines.
        engine: "exact", "faiss" (approximate, with a measured recall) or "auto" (the faster).
        recall: The share of the true pairs that the faiss engine must find.
        memory: Working memory, such as "4G". The default is half of the machine's, or of the
            container's limit.
        device: "cpu", "cuda" (all GPUs), or "auto" for the GPUs, if any, on a large job.
        cluster: Run on the Ray cluster at this address, or on a new one for "local".
        split: The split to mine. The default is "train" if there is a split column.
        seed: For the pull set and the faiss engine's samples.
        output: Also save the pair set here; `overwrite` lets it replace an earlier one. With
            it, finished tiles are recorded, and the same call resumes an interrupted run.
        work: For a larger job with no `output` here: the folder for those checkpoints.
        reading: The options of `open`, such as `label_column` and `skip_invalid`.
    """
    selection = Selection.checked(push_pairs, push_above, neighbors)
    options = split, selection, pull_below, engine, recall, memory, device, seed
    if output is not None:
        check_target(output, "pair set", overwrite)
        output = output if cluster is None else locate(output).resolve()
    job = partial(_mine, Request(X, y, reading, *options), output, overwrite, work)
    return run_job(job, cluster, device, output)


def estimate_mining(
    X: Any,
    y: Any = None,
    *,
    push_pairs: int | None = None,
    push_above: float | None = None,
    neighbors: int | None = None,
    cluster: str | None = None,
    **options: Any,
) -> Estimate:
    """Estimate a `mine_pairs` call with the same options. Nothing is written."""
    own = {each.name: options.pop(each.name) for each in fields(Request) if each.name in options}
    selection = Selection.checked(push_pairs, push_above, neighbors)
    request = Request(X, y, options, selection=selection, **own)
    return run_job(partial(_estimate, request), cluster, request.device)


def _mine(
    request: Request,
    output: Address | None,
    overwrite: bool,
    work: Location | None,
    workers: Workers,
) -> Pairs:
    from pairmine.mining.run import mine

    if output is None:
        return mine(request, workers, work)
    with lock_output(output, "pair set", overwrite) as lock:
        pairs = mine(request, workers, lock.work)
        pairs.save(lock, overwrite=overwrite)
    return SavedPairs(lock.target, pairs.info) if workers.remote else pairs


def _estimate(request: Request, workers: Workers) -> Estimate:
    from pairmine.mining.estimate import estimate

    return estimate(request, workers)
