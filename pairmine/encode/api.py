"""`embed`: images to a store."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairmine.devices import resolve_device
from pairmine.encode.encoder import Encoder, load_encoder, load_recorded
from pairmine.encode.journal import CHECKSUM, Journal
from pairmine.encode.layouts import Listing, list_images
from pairmine.encode.names import DEFAULT
from pairmine.encode.pipeline import encode_new
from pairmine.encode.precision import PRECISIONS, Inference
from pairmine.errors import PairmineError, listing, require_choice
from pairmine.outputs import PathLike, check_target, kind_of
from pairmine.store import Store
from pairmine.store import open as open_store
from pairmine.store.checking import Checker
from pairmine.store.shards import write_store
from pairmine.store.spaces import differences

log = logging.getLogger("pairmine")


@dataclass(frozen=True, eq=False, repr=False)
class Embedded(Store):
    """The store that `embed` wrote, and what it took to write it."""

    encoded: int = 0  # the other rows were found in earlier work, or are copies
    skipped: dict[str, str] = field(default_factory=dict)  # each broken image, with the reason
    precision: str = "float32"
    groups: tuple[str, ...] = ()  # the attributes by which a published benchmark is scored

    def notes(self) -> list[str]:
        model = (self.encoder or {})["model"]
        notes = [f"The embeddings ({model}) are kept in {self.path}."]
        if self.encoded:
            notes.append(f"Images encoded now: {self.encoded:,}, in {self.precision}.")
        if self.skipped:
            notes.append(f"Broken images left out: {len(self.skipped):,}, {listing(self.skipped)}.")
        return notes


def embed(
    images: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: PathLike | Encoder | None = None,
    image_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    split: str | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Embedded:
    """Encode a folder of images, a table of paths or WebDataset tars into a store.

    Called again, it resumes an interrupted run and encodes only new or changed images.

    Args:
        model: A short name such as "clip", "siglip" or "dinov2", a name from open_clip, timm or
            the Hub, or a folder. The default is the model that `output` records, or else "clip".
        image_size: The side in pixels, for timm models that can be resized.
        precision: "auto" takes a low precision if it is faster and agrees; "float32" never does.
        split: Encode only this split.
        overwrite: Allow an update that drops rows from `output` or changes its encoder.
        reading: `layout`, `ratio`, `labels`, `path_column`, `label_column`, `id_column` and
            `split_column`; see `list_images`.
    """
    found = list_images(images, **reading).split(split)
    return embed_listing(found, output, model, image_size, device, precision, overwrite)


def embed_listing(
    images: Listing,
    output: PathLike,
    model: PathLike | Encoder | None = None,
    image_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
) -> Embedded:
    require_choice("precision", precision, PRECISIONS)
    target, hardware = Path(output).resolve(), resolve_device(device)
    earlier = _earlier_store(target)
    check_target(output, "store", overwrite or earlier is not None)
    if earlier is not None and not overwrite:
        _refuse_to_drop(earlier, images.table)
    encoder = _choose_encoder(model, image_size, earlier, overwrite)
    reusable = earlier if earlier is not None and earlier.encoder == encoder.record else None

    journal = Journal(target, encoder.record, reusable)
    infer = Inference(encoder.towers.image, hardware, precision)
    outcome = encode_new(images, encoder.towers.preprocess, infer, journal)
    table = images.table.append_column(CHECKSUM, pa.array(outcome.checksums, pa.string()))
    table = table.filter(table[CHECKSUM].is_valid())
    if not len(table):
        raise PairmineError(f"None of the {len(images.table):,} images can be read. See above.")
    if earlier is not None and not overwrite:
        _refuse_to_drop(earlier, table)
    _warn_of_copies(table)
    # An unchanged store is left alone, and so keeps its index.
    if reusable is None or reusable.metadata != table:
        batches = Checker().check(journal.batches(table))
        write_store(batches, target, encoder=encoder.record, overwrite=True)
    journal.discard()
    store = open_store(output)
    return Embedded(
        **{each.name: getattr(store, each.name) for each in fields(Store)},
        encoded=outcome.encoded,
        skipped=outcome.skipped,
        precision=infer.description,
        groups=images.groups,
    )


def _earlier_store(path: Path) -> Store | None:
    """The store at `path`, if `embed` wrote it."""
    store = open_store(path) if kind_of(path) == "store" else None
    return store if store is not None and store.encoder and CHECKSUM in store.column_names else None


def _choose_encoder(
    model: PathLike | Encoder | None, image_size: int | None, earlier: Store | None, overwrite: bool
) -> Encoder:
    record = None if earlier is None else earlier.encoder
    if model is None and record:
        if image_size is None:
            return load_recorded(record)
        raise PairmineError("To change --image-size for an existing store, give --model too.")
    encoder = model if isinstance(model, Encoder) else load_encoder(model or DEFAULT, image_size)
    if not record:
        return encoder
    if not (differing := differences(encoder.record, record)):
        return Encoder(encoder.towers, record)
    if not overwrite:
        raise PairmineError(
            f"The output holds embeddings from {record['model']}, which differs from this model "
            f"in its {differing}. Choose another path, or pass --overwrite to replace them."
        )
    return encoder


def _refuse_to_drop(earlier: Store, table: pa.Table) -> None:
    old, new = (ids.cast(pa.large_string()) for ids in (earlier.ids, table["id"]))
    lost = old.filter(pc.invert(pc.is_in(old, new.combine_chunks())))
    if len(lost):
        raise PairmineError(
            f"{earlier.path} holds {len(lost):,} images that are now missing or broken: "
            f"{listing(lost[:6].to_pylist(), 5)}. Choose another path, or pass --overwrite to "
            "drop them; the embeddings of the others are reused."
        )


def _warn_of_copies(table: pa.Table) -> None:
    """A copy of a training image among the held-out rows flatters the scores."""
    column = "split" if "split" in table.column_names else "id"
    counts = table.group_by(CHECKSUM, use_threads=False).aggregate([(column, "count_distinct")])
    copied = counts.filter(pc.field(f"{column}_count_distinct") > 1)[CHECKSUM]
    if len(copied):
        example = table.filter(pc.field(CHECKSUM) == copied[0])["id"].to_pylist()
        log.warning(
            "Images that occur %s: %d, such as %s. Copies of training images flatter the scores.",
            "in more than one split" if column == "split" else "more than once",
            len(copied),
            listing(example, 3),
        )
