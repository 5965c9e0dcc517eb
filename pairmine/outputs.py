"""Outputs that appear whole or not at all, and destroy nothing unasked."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pairmine.claims import Claim, checked_place, reserved
from pairmine.errors import PairmineError, listing
from pairmine.files.paths import Address, Location, children, entries, is_within, locate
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


@dataclass(frozen=True)
class FileKind:
    """An output that is a single file, and so has no manifest to say what it is."""

    name: str
    matches: Callable[[Location], bool]


Kind = str | FileKind  # a string is the kind of folder that a manifest names


@contextmanager
def claimed(
    path: Address, kind: Kind, overwrite: bool = False, inputs: Iterable[Address] = ()
) -> Iterator[Claim]:
    """Hold `path` for the length of a job, refusing at once what `staged` would refuse later."""
    check_inputs(path, inputs)
    with reserved(path) as claim:
        check_target(path, kind, overwrite)
        yield claim


@contextmanager
def staged(
    path: Address, kind: Kind, overwrite: bool = False, inputs: Iterable[Address] = ()
) -> Iterator[Path]:
    """Yield a scratch folder (a file's path, for a `FileKind`) that becomes `path` on success."""
    with claimed(path, kind, overwrite, inputs) as claim, claim.scratch() as scratch:
        new = scratch / claim.target.name
        if isinstance(kind, str):
            new.mkdir()
        yield new
        check_target(path, kind, overwrite)
        try:
            swap_in(new, claim.target, claim.confirm)
        finally:
            settle(claim.target, claim.confirm)


def check_inputs(path: Address, inputs: Iterable[Address]) -> None:
    """Refuse an output that would replace one of its own inputs."""
    for source in inputs:
        if is_within(locate(source), locate(path)):
            raise PairmineError(
                f"Writing {path} would replace {source}, which is an input. Choose another path."
            )


def check_target(path: Address, kind: Kind, overwrite: bool) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    target = checked_place(path)
    there = whole_version(target)
    is_folder = isinstance(kind, str)
    if not there.exists() or (is_folder and there.is_dir() and not children(there)):
        return
    if isinstance(kind, FileKind):
        name, is_same = kind.name, there.is_file() and kind.matches(there)
    else:
        manifest = parse_manifest(there)
        name, is_same = kind, manifest.get("pairmine") == kind
    if not overwrite:
        raise PairmineError(f"{target} exists already. Choose another path, or pass --overwrite.")
    if not is_same:
        raise PairmineError(
            f"{target} is not a {name}, so --overwrite will not replace it. "
            "Choose another path, or delete it first."
        )
    if not is_folder:
        return
    unlisted = sorted({*entries(there)} - {MANIFEST, *manifest["contents"]})
    if foreign := [n for n in unlisted if kind != "store" or not LATER_IN_A_STORE.fullmatch(n)]:
        raise PairmineError(
            f"{target} also holds {listing(foreign)}, which pairmine did not write. "
            "Move that away, or choose another path."
        )
