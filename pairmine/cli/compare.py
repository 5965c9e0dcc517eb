"""The compare command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pairmine
from pairmine.cli.options import Data, Groups, Seed, joined
from pairmine.cli.reading import reading
from pairmine.cli.shell import Result, command


@command("compare", read=reading)
def compare(
    data: Data,
    read: dict[str, Any],
    methods: Annotated[
        str | None, Option(help="Such as zero-shot,linear,jtt,paper,auto. Default: all.")
    ] = None,
    groups: Groups = None,
    prompts: Annotated[
        str | None, Option(help="A file of prompts, or a shipped set such as waterbirds.")
    ] = None,
    encoder: Annotated[
        str | None, Option(help="The encoder for the prompts. Default: the recorded one.")
    ] = None,
    sae: Annotated[
        Path | None, Option(help="A sparse autoencoder's weights for semi. Default: train one.")
    ] = None,
    tune_by: Annotated[
        str, Option(help="Choose settings by the worst of the groups, or of the classes.")
    ] = "groups",
    steps: Annotated[int, Option(help="Training steps for the paper's W.")] = 1000,
    seed: Seed = 0,
) -> Result:
    """Score other debiasing methods and pairmine's own on the same rows."""
    comparison = pairmine.compare(
        data,
        methods=methods,
        groups=joined(groups),
        prompts=prompts,
        encoder=encoder,
        sae=sae,
        tune_by=tune_by,
        steps=steps,
        seed=seed,
        **read,
    )
    return Result(str(comparison), comparison.to_dict())
