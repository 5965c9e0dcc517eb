"""The options that say how to read DATA."""

from typing import Annotated, Any

from typer import Option


def reading(
    labels: Annotated[
        str | None,
        Option(help="A table, .npy or .txt of labels and attributes, joined by id or position."),
    ] = None,
    embedding_column: Annotated[
        str | None, Option("--embedding-column", "--embedding", help="Default: embedding.")
    ] = None,
    label_column: Annotated[
        str | None, Option("--label-column", "--label", help="Default: label.")
    ] = None,
    id_column: Annotated[
        str | None, Option("--id-column", "--id", help="Default: id, if present.")
    ] = None,
    split_column: Annotated[str | None, Option(help="Default: split, if present.")] = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out null, zero, NaN, ragged and unmatched rows.")
    ] = False,
) -> dict[str, Any]:
    return dict(locals())
