"""Commands that fit and apply models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pairmine
from pairmine.cli.images import DataOrImages, applying, encoding, finding
from pairmine.cli.options import (
    AnySplit,
    Data,
    Groups,
    Model,
    Overwrite,
    Seed,
    TrainSplit,
    joined,
    output,
    selecting,
    training,
    validating,
)
from pairmine.cli.reading import reading
from pairmine.cli.shell import Result, command
from pairmine.runtime.outputs import lock_output


@command("demo")
def demo(
    output: Annotated[str | None, output("the results, if anywhere")] = None,
    overwrite: Overwrite = False,
) -> Result:
    """Run the whole job on the shipped sample, offline."""
    result = pairmine.demo(output, overwrite=overwrite)
    story = "Sandals and sneakers through CLIP. In training, the background follows the label."
    return Result(f"{story}\n\n{result}", result.to_dict())


@command(
    "run",
    encode=encoding,
    find=finding,
    train=training,
    validate=validating,
    select=selecting,
    read=reading,
)
def run(
    data: DataOrImages,
    output: Annotated[str, output("the pairs, model, scores and HTML report")],
    encode: dict[str, Any],
    find: dict[str, Any],
    train: dict[str, Any],
    validate: dict[str, Any],
    select: dict[str, Any],
    read: dict[str, Any],
    groups: Groups = None,
    split: TrainSplit = None,
    test_split: Annotated[
        str | None, Option(help="The split to score. Default: test, or a held-out fifth.")
    ] = None,
    hold_out_by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Hold out whole patients, sites or videos, by this column."),
    ] = None,
    embeddings: Annotated[
        Path | None, Option(help="Where to keep the images' embeddings. Default: OUTPUT.embeddings")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Encode any images, mine, fit, and score by group beside a plain head."""
    result = pairmine.run(
        data,
        output,
        groups=joined(groups),
        split=split,
        test_split=test_split,
        hold_out_by=hold_out_by,
        embeddings=embeddings,
        seed=seed,
        overwrite=overwrite,
        **train,
        **validate,
        **select,
        **encode,
        **find,
        **read,
    )
    return Result(str(result), result.to_dict())


@command("fit", train=training, validate=validating, select=selecting, read=reading)
def fit(
    data: Data,
    output: Annotated[str, output("the model")],
    train: dict[str, Any],
    validate: dict[str, Any],
    select: dict[str, Any],
    read: dict[str, Any],
    pairs: Annotated[str | None, Option(help="Pairs already mined from the same rows.")] = None,
    split: TrainSplit = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Result:
    """Learn the map W and a classifier. Settings left out are derived from the data."""
    with lock_output(output, "model", overwrite) as lock:
        model = pairmine.Debiaser(random_state=seed, **train, **select)
        model.fit(pairmine.open(data, **read), pairs=pairs, split=split, work=lock.work, **validate)
        model.save(lock, overwrite=overwrite)
    return Result(model.explain(), model.info_)


@command("transform", read=reading)
def transform(
    model: Model,
    data: Data,
    output: Annotated[str, output("a store, a .parquet or a .npy file")],
    read: dict[str, Any],
    split: AnySplit = None,
    overwrite: Overwrite = False,
) -> Result:
    """Write the embeddings after W, for use with any classifier."""
    written = pairmine.transform(model, data, output, split=split, overwrite=overwrite, **read)
    return Result(f"Wrote the embeddings after W to {written}.", {"output": written})


@command("predict", apply=applying, find=finding, read=reading)
def predict(
    model: Model,
    data: DataOrImages,
    output: Annotated[str, output("the .parquet file")],
    apply: dict[str, Any],
    find: dict[str, Any],
    read: dict[str, Any],
    split: AnySplit = None,
    overwrite: Overwrite = False,
) -> Result:
    """Write each row's id, prediction and probability."""
    options = apply | find | read
    rows = pairmine.predict(model, data, output, split=split, overwrite=overwrite, **options)
    return Result(f"Wrote {rows:,} predictions to {output}.", {"rows": rows, "output": output})


@command("eval", apply=applying, find=finding, read=reading)
def eval_(
    model: Model,
    data: DataOrImages,
    apply: dict[str, Any],
    find: dict[str, Any],
    read: dict[str, Any],
    groups: Groups = None,
    split: Annotated[str | None, Option(help="The split to score, or all. Default: test.")] = None,
) -> Result:
    """Score a model overall and by group, beside a plain head."""
    report = pairmine.evaluate(
        model, data, groups=joined(groups), split=split, **apply, **find, **read
    )
    return Result(str(report), report.to_dict())
