"""The options that say how to read DATA."""

from typing import Annotated, Any

from typer import Option

Encoding = Annotated[
    str | None,
    Option(
        "--encoding",
        help="Of --labels, or else of a table given as data, such as utf-16 or cp1252. "
        "Default: UTF-8.",
    ),
]


def reading(
    labels: Annotated[
        str | None,
        Option(help="A table, .npy or .txt of labels and attributes, joined by names or position."),
    ] = None,
    embedding_column: Annotated[
        str | None, Option("--embedding-column", "--embedding", help="Default: embedding.")
    ] = None,
    label_column: Annotated[
        str | None, Option("--label-column", "--label", help="Default: label.")
    ] = None,
    id_column: Annotated[
        str | None, Option("--id-column", "--id", help="Default: id, if present. Or none.")
    ] = None,
    split_column: Annotated[str | None, Option(help="Default: split, if present.")] = None,
    encoding: Encoding = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out null, zero, NaN, ragged and unmatched rows.")
    ] = False,
) -> dict[str, Any]:
    return dict(locals())
