"""Commands that fit and apply models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pairmine
from pairmine.cli.options import (
    AnySplit,
    Data,
    Groups,
    Model,
    Overwrite,
    Seed,
    TrainSplit,
    output,
    selecting,
    training,
    validating,
)
from pairmine.cli.reading import reading
from pairmine.cli.shell import Result, command, describe
from pairmine.outputs import check_target


@command("demo")
def demo(
    output: Annotated[Path | None, output("the results, if anywhere")] = None,
    overwrite: Overwrite = False,
) -> Result:
    """Run the whole job on the shipped sample, offline."""
    result = pairmine.demo(output, overwrite=overwrite)
    story = "Sandals and sneakers through CLIP. In training, the background follows the label."
    return Result(f"{story}\n\n{result}", result.to_dict())


@command("run", train=training, validate=validating, select=selecting, read=reading)
def run(
    data: Data,
    output: Annotated[Path, output("the pairs, the model and the scores")],
    train: dict[str, Any],
    validate: dict[str, Any],
    select: dict[str, Any],
    read: dict[str, Any],
    groups: Groups = None,
    split: TrainSplit = None,
    test_split: Annotated[
        str | None, Option(help="The split to score. Default: test, or a held-out fifth.")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Mine, fit, and score by group beside a plain head."""
    check_target(output, "run", overwrite)
    result = pairmine.run(
        pairmine.open(data, **read),
        output,
        groups=groups,
        split=split,
        test_split=test_split,
        seed=seed,
        overwrite=overwrite,
        **train,
        **validate,
        **select,
    )
    return Result(str(result), result.to_dict())


@command("fit", train=training, validate=validating, select=selecting, read=reading)
def fit(
    data: Data,
    output: Annotated[Path, output("the model")],
    train: dict[str, Any],
    validate: dict[str, Any],
    select: dict[str, Any],
    read: dict[str, Any],
    pairs: Annotated[Path | None, Option(help="Pairs already mined from the same rows.")] = None,
    split: TrainSplit = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Learn the map W and a classifier. Settings left out are derived from the data."""
    check_target(output, "model", overwrite)
    model = pairmine.Debiaser(random_state=seed, **train, **select)
    model.fit(pairmine.open(data, **read), pairs=pairs, split=split, **validate)
    model.save(output, overwrite=overwrite)
    return Result(model.explain(), model.info_)


@command("transform", read=reading)
def transform(
    model: Model,
    data: Data,
    output: Annotated[Path, output("the store")],
    read: dict[str, Any],
    split: AnySplit = None,
    overwrite: Overwrite = False,
) -> Result:
    """Write the embeddings after W, for use with any classifier."""
    debiaser, store = pairmine.Debiaser.load(model), pairmine.open(data, **read)
    written = pairmine.transform(debiaser, store, output, split=split, overwrite=overwrite)
    return describe(pairmine.info(written))


@command("predict", read=reading)
def predict(
    model: Model,
    data: Data,
    output: Annotated[Path, output("the .parquet file")],
    read: dict[str, Any],
    split: AnySplit = None,
    overwrite: Overwrite = False,
) -> Result:
    """Write each row's id, prediction and probability."""
    debiaser, store = pairmine.Debiaser.load(model), pairmine.open(data, **read)
    rows = pairmine.predict(debiaser, store, output, split=split, overwrite=overwrite)
    return Result(f"Wrote {rows:,} predictions to {output}.", {"rows": rows, "output": output})


@command("eval", read=reading)
def eval_(
    model: Model,
    data: Data,
    read: dict[str, Any],
    groups: Groups = None,
    split: Annotated[str | None, Option(help="The split to score, or all. Default: test.")] = None,
) -> Result:
    """Score a model overall and by group, beside a plain head."""
    debiaser, store = pairmine.Debiaser.load(model), pairmine.open(data, **read)
    report = pairmine.evaluate(debiaser, store, groups=groups, split=split)
    return Result(str(report), report.to_dict())
