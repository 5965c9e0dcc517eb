"""Running a job on Ray, which is imported only if a cluster is asked for.

The user's process (the driver) sends the job to a planner on the cluster and waits. The planner
runs it as a single machine would, except that its tiles go to the workers.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeVar

from pairmine.errors import PairmineError
from pairmine.runtime.files.paths import Address
from pairmine.runtime.runner import Workers

R = TypeVar("R")


def run_job(
    job: Callable[[Workers], R], cluster: str | None, device: str, output: Address | None = None
) -> R:
    """`job(workers)`, here or on `cluster`."""
    if cluster is None:
        return job(Workers())
    if find_spec("ray") is None:
        raise PairmineError("--cluster needs Ray. Install it with: pip install ray")
    from pairmine.runtime.cluster.driver import drive

    return drive(job, cluster, device, output)
