"""Outputs that appear whole or not at all, and destroy nothing unasked."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pairmine.claims import Claim, checked_place, reserved
from pairmine.errors import PairmineError, listing
from pairmine.files.paths import Address, children, entries, is_within, locate
from pairmine.files.swaps import INDEX_FOLDER, MANIFEST, settle, swap_in, whole_version
from pairmine.manifests import parse_manifest

SHARD = r"shard-\d{5,}\.arrow"
# What is added to a store after its manifest is written: indexes, finished or not, and the shards
# of an append that was killed.
LATER_IN_A_STORE = re.compile(
    rf"{SHARD}|{INDEX_FOLDER}(/[0-9a-f]+(/"
    r"([0-9a-f]{32}\.safetensors|quantizer\.faiss|manifest\.json"
    r"|(cells|codes|squares|errors|leftovers)\.npy)(\.[0-9a-f]+\.tmp)?)?)?"
)


@contextmanager
def claimed(
    path: Address, kind: str | None, overwrite: bool = False, inputs: Iterable[Address] = ()
) -> Iterator[Claim]:
    """Hold `path` for the length of a job, refusing at once what `staged` would refuse later.

    `kind` is the kind of folder that will be written, or None for a single file.
    """
    check_inputs(path, inputs)
    with reserved(path) as claim:
        check_target(path, kind, overwrite)
        yield claim


@contextmanager
def staged(
    path: Address, kind: str | None, overwrite: bool = False, inputs: Iterable[Address] = ()
) -> Iterator[Path]:
    """Yield a scratch folder (a file's path if `kind` is None) that becomes `path` on success."""
    with claimed(path, kind, overwrite, inputs) as claim, claim.scratch() as scratch:
        new = scratch / claim.target.name
        if kind:
            new.mkdir()
        yield new
        check_target(path, kind, overwrite)
        claim.confirm()
        try:
            swap_in(new, claim.target)
        finally:
            settle(claim.target)


def check_inputs(path: Address, inputs: Iterable[Address]) -> None:
    """Refuse an output that would replace one of its own inputs."""
    for source in inputs:
        if is_within(locate(source), locate(path)):
            raise PairmineError(
                f"Writing {path} would replace {source}, which is an input. Choose another path."
            )


def check_target(path: Address, kind: str | None, overwrite: bool) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    target = checked_place(path)
    there = whole_version(target)
    if not there.exists() or (kind and there.is_dir() and not children(there)):
        return
    if not overwrite:
        raise PairmineError(f"{target} exists already. Choose another path, or pass --overwrite.")
    if kind is None and there.is_file():
        return
    manifest = parse_manifest(there)
    if kind is None or manifest.get("pairmine") != kind:
        raise PairmineError(
            f"{target} is not a {kind or 'file'}, so --overwrite will not replace it. "
            "Choose another path."
        )
    unlisted = sorted({*entries(there)} - {MANIFEST, *manifest["contents"]})
    if foreign := [n for n in unlisted if kind != "store" or not LATER_IN_A_STORE.fullmatch(n)]:
        raise PairmineError(
            f"{target} also holds {listing(foreign)}, which pairmine did not write. "
            "Move that away, or choose another path."
        )
