"""The pass over the images: threads read and decode while the model works."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from PIL.Image import Image

from pairmine.encode.cache import CacheWriter
from pairmine.encode.decoding import BrokenImage, decode
from pairmine.encode.layouts import Listing
from pairmine.encode.precision import Inference
from pairmine.encode.towers import Towers
from pairmine.runtime.checkpoints import Checkpoints
from pairmine.runtime.machine import batched, map_on_cores, resolve_device, spans
from pairmine.runtime.progress import track
from pairmine.runtime.runner import Workers

log = logging.getLogger("pairmine")

BATCH_SIZES = {"cpu": 16, "cuda": 64}
IMAGES_PER_TASK = 8
SKIPPED = "Skipped %r: %s."

_first_tile = threading.Lock()


class _Loaded(NamedTuple):
    checksum: str | None
    pixels: torch.Tensor | None = None  # None if the image is broken or was encoded before
    fault: str | None = None


@dataclass
class Outcome:
    checksums: list[str | None] = field(default_factory=list)  # None for a skipped image
    skipped: dict[str, str] = field(default_factory=dict)
    encoded: int = 0
    precisions: set[str] = field(default_factory=set)


def encode_all(
    images: Listing,
    towers: Towers,
    device: str,
    precision: str,
    checkpoints: Checkpoints,
    known: np.ndarray,
    workers: Workers,
) -> Outcome:
    """Checkpoint every image whose checksum is not `known`, in tiles if on a cluster."""
    tile = _Tile(towers, device, precision, checkpoints, known)
    if not workers.remote:
        return tile(images)
    rows, whole = len(images.table), Outcome()
    # A tile scans the tars that it reads from, so a large job gets large tiles.
    size = max(16, min(rows // (4 * workers.slots), max(512, 4 * math.isqrt(rows))))
    # Copied, since a slice would be sent with the whole of its table.
    tasks = (
        replace(images, table=images.table[span].take(np.arange(span.stop - span.start)))
        for span in spans(rows, size)
    )
    with track("Encoding images", rows) as advance:
        for part in workers.map(tile, tasks):
            for name, fault in part.skipped.items():
                log.warning(SKIPPED, name, fault)
            whole.checksums += part.checksums
            whole.skipped |= part.skipped
            whole.encoded += part.encoded
            whole.precisions |= part.precisions
            advance(len(part.checksums))
    return whole


@dataclass
class _Tile:
    """It reaches each worker once, and keeps the model on that worker's device from then on."""

    towers: Towers
    device: str
    precision: str
    checkpoints: Checkpoints
    known: np.ndarray
    _infer: Inference | None = None

    @property
    def infer(self) -> Inference:
        with _first_tile:  # a GPU's worker starts several tiles at once
            if self._infer is None:
                self._infer = Inference(self.towers, resolve_device(self.device), self.precision)
            return self._infer

    def __call__(self, images: Listing) -> Outcome:
        """Encode every image that the cache lacks. An interruption keeps what is done."""
        outcome, infer = Outcome(), self.infer
        cache = CacheWriter(self.checkpoints, self.known)
        waiting: dict[str, torch.Tensor] = {}

        def load(sources: list[Path | bytes]) -> list[_Loaded]:
            return [_load(source, self.towers.preprocess, cache) for source in sources]

        def encode_waiting() -> None:
            cache.add(list(waiting), infer(torch.stack(list(waiting.values()))).numpy())
            outcome.encoded += len(waiting)
            waiting.clear()

        tasks = map_on_cores(load, batched(images.contents(), IMAGES_PER_TASK))
        try:
            with closing(tasks), track("Encoding images", len(images.table)) as advance:  # type: ignore[type-var]
                for row, image in enumerate(image for task in tasks for image in task):
                    outcome.checksums.append(image.checksum)
                    if image.fault:
                        name = images.name(row)
                        outcome.skipped[name] = image.fault
                        log.warning(SKIPPED, name, image.fault)
                    elif image.checksum and image.pixels is not None:
                        waiting[image.checksum] = image.pixels
                    if len(waiting) == BATCH_SIZES[infer.device.type]:
                        encode_waiting()
                    advance(1)
                if waiting:
                    encode_waiting()
        finally:
            cache.save()
        outcome.precisions |= infer.used
        return outcome


def _load(
    source: Path | bytes, preprocess: Callable[[Image], torch.Tensor], cache: CacheWriter
) -> _Loaded:
    try:
        content = source if isinstance(source, bytes) else source.read_bytes()
        checksum = xxhash.xxh3_128_hexdigest(content)
        return _Loaded(checksum, None if checksum in cache else preprocess(decode(content)))
    except (BrokenImage, OSError) as error:
        return _Loaded(None, fault=getattr(error, "strerror", None) or str(error) or "unreadable")
