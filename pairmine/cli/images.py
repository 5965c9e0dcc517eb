"""The embed command, and the options of every command that takes images."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pairmine
from pairmine.cli.options import AnySplit, Cluster, Overwrite, output
from pairmine.cli.reading import Encoding
from pairmine.cli.shell import Result, command, describe

DataOrImages = Annotated[
    str, Argument(help="Embeddings, or images: a folder, a table of paths or a tar.")
]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]


def finding(
    layout: Annotated[
        str,
        Option(
            help="How the images lie: auto, classes, waterbirds, celeba, urbancars, bar, "
            "bar-ratio, bffhq, tiny-imagenet or domains."
        ),
    ] = "auto",
    ratio: Annotated[
        str | None, Option(help="BAR's or BFFHQ's percentage of conflicting images, such as 0.5.")
    ] = None,
    path_column: Annotated[
        str | None,
        Option(help="The column that names or holds the images, or their extension in a tar."),
    ] = None,
    precision: Annotated[
        str, Option(help="For encoding: float32, or auto for a lower one if faster and faithful.")
    ] = "auto",
) -> dict[str, Any]:
    return dict(locals())


def encoding(
    model: Annotated[
        str | None,
        Option(
            help="The image encoder: clip (the default), siglip, dinov2, dinov3, one of those "
            "with -large, a name from open_clip, timm or the Hub, or a folder."
        ),
    ] = None,
    image_size: Annotated[
        int | None, Option(help="The side in pixels, for timm models that can be resized.")
    ] = None,
) -> dict[str, Any]:
    return dict(locals())


def applying(
    prompts: Annotated[
        str | None, Option(help="Class prompts or a prompt set, for the paper's cosine rule.")
    ] = None,
    encoder: Annotated[
        str | None, Option(help="The encoder for images and prompts. Default: the recorded one.")
    ] = None,
    device: Device = "auto",
) -> dict[str, Any]:
    return dict(locals())


@command("embed", encode=encoding, find=finding)
def embed(
    images: Annotated[list[str], Argument(help="A folder, a table of paths, or WebDataset tars.")],
    output: Annotated[str, output("the store")],
    encode: dict[str, Any],
    find: dict[str, Any],
    labels: Annotated[
        Path | None, Option(help="A table of labels and of paths within the folder.")
    ] = None,
    label_column: Annotated[str | None, Option(help="Default: label.")] = None,
    id_column: Annotated[str | None, Option(help="Default: id, or else the path.")] = None,
    split_column: Annotated[str | None, Option(help="Default: split, if present.")] = None,
    encoding: Encoding = None,
    split: AnySplit = None,
    device: Device = "auto",
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> Result:
    """Encode images into a store.

    Run it again to resume after an interruption, or to encode only new and changed images.
    """
    store = pairmine.embed(
        images,
        output,
        labels=labels,
        label_column=label_column,
        id_column=id_column,
        split_column=split_column,
        encoding=encoding,
        split=split,
        device=device,
        cluster=cluster,
        overwrite=overwrite,
        **encode,
        **find,
    )
    work = {"encoded_now": store.encoded, "precision": store.precision, "skipped": store.skipped}
    # Counting classes reads every row, which a cluster's driver must not do.
    facts = {"kind": "store", "rows": len(store)} if cluster else pairmine.info(store)
    return describe(facts | work)
