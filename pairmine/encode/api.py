"""`embed`: images to a store."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairmine.encode.cache import CHECKSUM, Cache
from pairmine.encode.embedded import Embedded, SavedEmbedded
from pairmine.encode.encoder import Encoder, load_encoder, load_recorded, short_digest
from pairmine.encode.layouts import Listing, list_images
from pairmine.encode.names import DEFAULT
from pairmine.encode.pipeline import encode_all
from pairmine.encode.precision import PRECISIONS
from pairmine.errors import PairmineError, listing, require_choice, require_options
from pairmine.runtime.checkpoints import Checkpoints
from pairmine.runtime.cluster import run_job
from pairmine.runtime.files.paths import Address, Location, PathLike, locate, locate_all
from pairmine.runtime.machine import resolve_device
from pairmine.runtime.manifests import kind_of
from pairmine.runtime.outputs import check_target, lock_path
from pairmine.runtime.runner import Workers
from pairmine.store import Store
from pairmine.store import open as open_store
from pairmine.store.checking import Checker
from pairmine.store.shards.write import write_store
from pairmine.store.store import differences

log = logging.getLogger("pairmine")


def embed(
    images: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: PathLike | Encoder | None = None,
    image_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    cluster: str | None = None,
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
        precision: "auto" takes a low precision where the hardware has one and the model agrees
            with float32 on fixed test pictures; "float32" never does.
        cluster: Run on the Ray cluster at this address, or on a new one for "local".
        split: Encode only this split.
        overwrite: Allow an update that drops rows from `output` or changes its encoder.
        reading: `layout`, `ratio`, `labels`, `path_column`, `label_column`, `id_column`,
            `split_column` and `encoding`; see `list_images`.
    """
    require_options(reading, list_images)
    if remote := [path for path in locate_all(images) if not isinstance(path, Path)]:
        raise PairmineError(f"Images are read from a file system. Copy or mount {remote[0]}.")
    target = locate(output).resolve()

    def job(workers: Workers) -> Embedded:
        found = list_images(images, **reading).split(split)
        store = embed_listing(
            found, target, model, image_size, device, precision, overwrite, workers
        )
        return SavedEmbedded(store) if workers.remote else store

    return run_job(job, cluster, device, target)


def embed_listing(
    images: Listing,
    output: Address,
    model: PathLike | Encoder | None = None,
    image_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    workers: Workers | None = None,
) -> Embedded:
    require_choice("precision", precision, PRECISIONS)
    workers = workers or Workers()
    if not workers.remote:
        resolve_device(device)
    with lock_path(output) as lock:
        earlier = _earlier_store(lock.target)
        check_target(output, "store", overwrite or earlier is not None)
        if earlier is not None and not overwrite:
            _refuse_to_drop(earlier, images.table)
        encoder = _choose_encoder(model, image_size, earlier, overwrite)
        reusable = earlier if earlier is not None and earlier.encoder == encoder.record else None

        checkpoints = Checkpoints(lock.work / f"encoding-{short_digest(encoder.record)}")
        checkpoints.folder.mkdir(exist_ok=True)
        known = Cache.find(checkpoints, reusable).checksums
        outcome = encode_all(images, encoder.towers, device, precision, checkpoints, known, workers)
        table = images.table.append_column(CHECKSUM, pa.array(outcome.checksums, pa.string()))
        table = table.filter(table[CHECKSUM].is_valid())
        if not len(table):
            raise PairmineError(f"None of the {len(images.table):,} images can be read. See above.")
        if earlier is not None and not overwrite:
            _refuse_to_drop(earlier, table)
        _warn_of_copies(table)
        # An unchanged store is left alone, and so keeps its index.
        if reusable is None or reusable.metadata != table:
            batches = Checker().check(Cache.find(checkpoints, reusable).batches(table))
            write_store(batches, lock, encoder=encoder.record, overwrite=True)
        store = open_store(output)
    return Embedded(
        **{each.name: getattr(store, each.name) for each in fields(Store)},
        encoded=outcome.encoded,
        skipped=outcome.skipped,
        precision="; ".join(sorted(outcome.precisions)) or Embedded.precision,
        groups=images.groups,
    )


def _earlier_store(path: Location) -> Store | None:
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
