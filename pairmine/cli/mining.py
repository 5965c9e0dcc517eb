"""The mine command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pairmine
from pairmine.cli.options import Data, Overwrite, Seed, TrainSplit, output, selecting
from pairmine.cli.reading import reading
from pairmine.cli.shell import Result, command
from pairmine.errors import PairmineError
from pairmine.outputs import check_target


@command("mine", select=selecting, read=reading)
def mine(
    data: Data,
    select: dict[str, Any],
    read: dict[str, Any],
    output: Annotated[Path | None, output("the pair set")] = None,
    split: TrainSplit = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only estimate pairs, time, memory and disk.")
    ] = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Find close pairs from different classes, and distant pairs within each class."""
    if dry_run:
        del select["pull_below"]
        store = pairmine.open(data, **read)
        estimate = pairmine.estimate_mining(store, split=split, seed=seed, **select)
        return Result(str(estimate), asdict(estimate))
    if output is None:
        raise PairmineError("Say where to write the pairs with -o, or pass --dry-run.")
    check_target(output, "pair set", overwrite)
    store = pairmine.open(data, **read)
    pairs = pairmine.mine_pairs(
        store, output=output, overwrite=overwrite, split=split, seed=seed, **select
    )
    return Result(str(pairs), pairs.info)
