"""Commands for data: import and info."""

from typing import Annotated, Any

from typer import Argument, Option

import pairmine
from pairmine.cli.options import Overwrite, output
from pairmine.cli.reading import reading
from pairmine.cli.shell import Result, command, describe


@command("import", read=reading)
def import_(
    data: Annotated[list[str], Argument(help="Embedding files, folders or stores, in order.")],
    output: Annotated[str, output("the store")],
    read: dict[str, Any],
    append: Annotated[
        bool, Option("--append", help="Add the rows to the store, if it exists.")
    ] = False,
    overwrite: Overwrite = False,
) -> Result:
    """Copy embeddings into a store of memory-mapped Arrow shards.

    Optional, since every command reads the files directly. A store opens at once and keeps its
    index for later runs.
    """
    store = pairmine.import_data(data, output, append=append, overwrite=overwrite, **read)
    return describe(pairmine.info(store))


@command("info", read=reading)
def info(
    path: Annotated[str, Argument(help="A store, an embedding file, a pair set or a model.")],
    read: dict[str, Any],
    verify: Annotated[
        bool, Option("--verify", help="Read all of it, and name any file that is damaged.")
    ] = False,
) -> Result:
    """Describe a store, a pair set or a model."""
    return describe(pairmine.info(path, verify=verify, **read))
