"""The mine command."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import pairmine
from pairmine.cli.options import Cluster, Data, Overwrite, Seed, TrainSplit, output, selecting
from pairmine.cli.reading import reading
from pairmine.cli.shell import Result, command
from pairmine.errors import PairmineError


@command("mine", select=selecting, read=reading)
def mine(
    data: Data,
    select: dict[str, Any],
    read: dict[str, Any],
    output: Annotated[str | None, output("the pair set")] = None,
    split: TrainSplit = None,
    cluster: Cluster = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only estimate pairs, time, memory and disk.")
    ] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Find close pairs from different classes, and distant pairs within each class.

    If it is interrupted, the same command resumes.
    """
    options: dict[str, Any] = select | read | {"cluster": cluster, "split": split, "seed": seed}
    if dry_run:
        estimate = pairmine.estimate_mining(data, **options)
        return Result(str(estimate), asdict(estimate))
    if output is None:
        raise PairmineError("Say where to write the pairs with -o, or pass --dry-run.")
    pairs = pairmine.mine_pairs(data, output=output, overwrite=overwrite, **options)
    return Result(str(pairs), pairs.info)
