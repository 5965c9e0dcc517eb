"""The IVF index: FAISS k-means cells over the rows' codes, kept beside a store's shards."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from pairmine.devices import map_on_cores, spans
from pairmine.errors import PairmineError
from pairmine.mining.kernels import CODE_LIMIT, Kernels
from pairmine.mining.screen import CodeScreen
from pairmine.mining.streams import stream
from pairmine.mining.survey import Survey
from pairmine.mining.tiles import Job
from pairmine.outputs import INDEX_FOLDER, read_manifest, staged, write_manifest
from pairmine.progress import track
from pairmine.store import Store
from pairmine.store.checking import Digest

SCREEN_ARRAYS = ("codes", "squares", "errors", "leftovers")
TRAINING_ROWS_PER_CELL = 24
TRAINING_ROUNDS = 5


@dataclass(frozen=True)
class Index:
    """It knows nothing of labels or thresholds, so it serves every run on the same rows."""

    screen: CodeScreen
    centroids: np.ndarray
    cells: np.ndarray  # each row's cell

    @staticmethod
    def build(survey: Survey, job: Job) -> "Index":
        import faiss

        width, rows = survey.index_width(), len(survey.vectors)
        screen = CodeScreen.build(
            survey.vectors, survey.encoder(width), job.budget.empty_codes(width)
        )
        count = cell_count(rows)
        size = min(rows, count * TRAINING_ROWS_PER_CELL)
        sample = stream("cells").choice(rows, size, replace=False)
        gpu = min(job.kernels.gpus, faiss.get_num_gpus()) > 0
        kmeans = faiss.Kmeans(
            width, count, niter=TRAINING_ROUNDS, min_points_per_centroid=1, gpu=gpu
        )
        with track("Training the index"):
            kmeans.train(screen.take(sample).float().numpy())
        centroids = np.asarray(kmeans.centroids)
        return Index(screen, centroids, _assign(screen, centroids, job.kernels))

    def save(self, folder: Path) -> None:
        import faiss

        with staged(folder, "index", overwrite=True) as new:
            quantizer = faiss.IndexFlatL2(self.centroids.shape[1])
            quantizer.add(self.centroids)
            faiss.serialize_index(quantizer).tofile(new / "quantizer.faiss")
            np.save(new / "cells.npy", self.cells)
            for name in SCREEN_ARRAYS:
                np.save(new / f"{name}.npy", getattr(self.screen, name))
            write_manifest(new, "index", {"scale": self.screen.scale})

    @staticmethod
    def load(folder: Path) -> "Index":
        import faiss

        scale = read_manifest(folder, "index")["scale"]
        cells, codes, squares, errors, leftovers = (
            np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
            for name in ("cells", *SCREEN_ARRAYS)
        )
        quantizer = faiss.deserialize_index(np.fromfile(folder / "quantizer.faiss", np.uint8))
        screen = CodeScreen(codes, squares, errors, leftovers, scale)
        return Index(screen, quantizer.reconstruct_n(), cells)


def cell_count(rows: int) -> int:
    return max(1, round(0.8 * np.sqrt(rows)))


def index_folder(store: Store) -> Path | None:
    """Where the index of exactly these rows belongs, if they come from pairmine's own shards."""
    if store.path is None:
        return None
    digest = Digest()
    digest.update(np.frombuffer(store.digest.encode(), np.uint8))
    digest.update(store.rows)
    return store.path / INDEX_FOLDER / str(digest)[:16]


def open_index(folder: Path | None, survey: Survey, job: Job, notes: list[str]) -> Index:
    """Reuse the index in `folder`, or build it and leave it there."""
    if folder and folder.exists():
        try:
            index = Index.load(folder)
            notes.append("Reused the store's index.")
            return index
        except (ValueError, OSError, EOFError, RuntimeError) as error:
            notes.append(f"Rebuilt the store's index, which could not be read ({error}).")
    index = Index.build(survey, job)
    if folder:
        try:
            index.save(folder)
        except (OSError, PairmineError) as error:
            notes.append(f"The index could not be kept for the next run ({error}).")
    return index


def _assign(screen: CodeScreen, centroids: np.ndarray, kernels: Kernels) -> np.ndarray:
    """Each row's nearest centroid, by the product of codes, which beats FAISS's float32 search."""
    rounded = torch.from_numpy(centroids).round().clamp(-CODE_LIMIT, CODE_LIMIT)
    targets, bias = rounded.to(torch.int8), -rounded.square().sum(dim=1) / 2

    def nearest(span: slice) -> list[np.ndarray]:
        codes = torch.tensor(screen.codes[span])
        with kernels.working():
            product = kernels.product_with(targets, bias, len(codes))
            return list(
                kernels.in_spans(
                    len(codes), len(targets), lambda s: kernels.best(product(codes[s]))
                )
            )

    parts = map_on_cores(nearest, spans(len(screen.codes), 16 * kernels.block_rows))
    return np.concatenate(list(chain.from_iterable(parts)), dtype=np.int32)
