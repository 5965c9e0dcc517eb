"""Arguments and groups of options that several commands take."""

from typing import Annotated, Any

from typer import Argument, Option

# Paths are text here, since `Path` would mangle an s3:// address.
Data = Annotated[str, Argument(help="A store, or an embedding file or folder.")]
Model = Annotated[str, Argument(help="A model folder, written by fit or run.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output of this kind.")]
Seed = Annotated[int, Option(min=0, help="Seeds all sampling.")]
Groups = Annotated[
    list[str] | None, Option(metavar="TEXT", help="Attribute columns to score by, such as a,b.")
]
TrainSplit = Annotated[str | None, Option(help="The split to learn from, or all. Default: train.")]
Cluster = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="Run on the Ray cluster at HOST:PORT or auto; local starts one."
    ),
]
AnySplit = Annotated[str | None, Option(help="Only this split. Default: every row.")]


def joined(groups: list[str] | None) -> str | None:
    """`--groups a --groups b` means `--groups a,b`."""
    return ",".join(groups) if groups else None


def output(what: str) -> Any:
    return Option("--output", "-o", metavar="PATH", help=f"Where to write {what}.")


def selecting(
    push_pairs: Annotated[
        int | None, Option(help="Select the closest N cross-class pairs. Default: one per row.")
    ] = None,
    push_above: Annotated[float | None, Option(help="Or select all above this cosine.")] = None,
    neighbors: Annotated[
        int | None, Option(help="Or select each row's K nearest rows of other classes.")
    ] = None,
    pull_below: Annotated[
        float | None,
        Option(help="Pull partners lie below this cosine. Default: the same-class first quartile."),
    ] = None,
    engine: Annotated[str, Option(help="exact, faiss, or auto for the faster.")] = "auto",
    recall: Annotated[float, Option(help="The share of true pairs that faiss must find.")] = 0.99,
    memory: Annotated[
        str | None,
        Option(help="Working memory, such as 4G. Default: half of the machine's or container's."),
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda, or auto for a GPU if there is one.")] = "auto",
) -> dict[str, Any]:
    return dict(locals())


def training(
    method: Annotated[
        str, Option(help="auto, paper (as published) or linear (the plain head).")
    ] = "auto",
    push_to: Annotated[float | None, Option(help="The cosine that push pairs move to.")] = None,
    pull_to: Annotated[float | None, Option(help="The cosine that pull pairs move to.")] = None,
    steps: Annotated[int | None, Option(help="Training steps for W.")] = None,
    batch_size: Annotated[int, Option(help="Pairs per step.")] = 512,
    learning_rate: Annotated[float | None, Option(help="Adam's step size.")] = None,
    C: Annotated[float | None, Option("--C", help="The head's inverse regularisation.")] = None,
) -> dict[str, Any]:
    return dict(locals())


def validating(
    val: Annotated[
        str | None, Option(help="Choose settings on these rows: a split's name, or a path.")
    ] = None,
    val_groups: Annotated[
        str | None, Option(help="Attribute columns of --val. Default: choose by class alone.")
    ] = None,
) -> dict[str, Any]:
    return dict(locals())
