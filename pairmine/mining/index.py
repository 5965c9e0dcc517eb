"""The IVF index: FAISS k-means cells over the rows' codes, kept beside a store's shards."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from pairmine.mining.codes import Part, codes_by_cell
from pairmine.mining.kernels import CODE_LIMIT, Kernels
from pairmine.mining.screen import CodeScreen
from pairmine.mining.streams import stream
from pairmine.mining.survey import Survey
from pairmine.mining.tiles import Job
from pairmine.runtime.checkpoints import SUFFIX, Checkpoints, name_for
from pairmine.runtime.commit import INDEX_FOLDER, MANIFEST
from pairmine.runtime.files.arrays import FileArray
from pairmine.runtime.files.mapping import checksum
from pairmine.runtime.files.paths import Location, children, remove, write_whole
from pairmine.runtime.machine import cores
from pairmine.runtime.manifests import manifest_bytes, read_manifest
from pairmine.runtime.outputs import LATER_IN_A_STORE
from pairmine.runtime.progress import track
from pairmine.runtime.runner import Workers
from pairmine.store import Store
from pairmine.store.checking import Digest

QUANTIZER = "quantizer.faiss"
TRAINING_ROWS_PER_CELL = 24
TRAINING_ROUNDS = 5


@dataclass(frozen=True)
class Index:
    """It knows nothing of labels or thresholds, so it serves every run on the same rows."""

    screen: CodeScreen
    centroids: np.ndarray
    cells: np.ndarray  # each row's cell
    identity: str  # differs between any two indexes of the same rows

    @staticmethod
    def build(survey: Survey, job: Job, folder: Location | None = None) -> "Index":
        """With a `folder`, workers write their parts straight into it."""
        encoder, rows = survey.encoder(survey.index_width()), len(survey.vectors)
        count = cell_count(rows)
        size = min(rows, count * TRAINING_ROWS_PER_CELL)
        sample = stream("cells").choice(rows, size, replace=False)
        with track("Training the index"):
            codes = encoder.encode(survey.vectors.select(sample))["codes"]
            centroids = _near_ones_together(_k_means(codes, count, job.kernels))
        identity, scale = name_for(encoder.identity, centroids), float(encoder.scale)
        home = None if folder is None else Checkpoints(folder)
        parts = codes_by_cell(job, encoder, _assigner(centroids, job.kernels), identity, home)
        if folder is not None:
            _finish(folder, parts, centroids, {"scale": scale, "identity": identity})
        return Index._of(parts, centroids, scale, identity)

    @staticmethod
    def load(folder: Location, workers: Workers) -> "Index":
        import faiss

        manifest = read_manifest(folder, "index")
        if "parts" not in manifest:
            raise ValueError("an earlier pairmine wrote it")
        quantizer = (folder / QUANTIZER).read_bytes()
        parts = list(workers.map(Checkpoints(folder).get, manifest["parts"]))
        if not all(parts) or checksum(quantizer) != manifest["quantizer_checksum"]:
            raise ValueError("a checksum has changed")
        centroids = faiss.deserialize_index(np.frombuffer(quantizer, np.uint8)).reconstruct_n()
        whole = cast(list[Part], parts)
        return Index._of(whole, centroids, manifest["scale"], manifest["identity"])

    @staticmethod
    def _of(parts: list[Part], centroids: np.ndarray, scale: float, identity: str) -> "Index":
        order, cells = (np.concatenate([p[key][:] for p in parts]) for key in ("rows", "cells"))
        screen = CodeScreen.of(parts, order, scale)
        return Index(screen, centroids, cells[screen.codes.rows], identity)


def cell_count(rows: int) -> int:
    return max(1, round(0.8 * np.sqrt(rows)))


def index_folder(store: Store) -> Location | None:
    """Where the index of exactly these rows belongs, if they come from pairmine's own shards."""
    if store.path is None:
        return None
    digest = Digest()
    digest.update(np.frombuffer(store.digest.encode(), np.uint8))
    digest.update(store.rows)
    return store.path.resolve() / INDEX_FOLDER / str(digest)[:16]


def open_index(folder: Location | None, survey: Survey, job: Job, notes: list[str]) -> Index:
    """Reuse the index in `folder`, or build it and leave it there."""
    if folder is None:
        return Index.build(survey, job)
    if (folder / MANIFEST).is_file():
        try:
            index = Index.load(folder, job.runner.workers)
            notes.append("Reused the store's index.")
            return index
        except (ValueError, OSError) as error:
            notes.append(f"Rebuilt the store's index, which could not be read ({error}).")
    try:
        return Index.build(survey, job, folder)
    except OSError as error:  # the store may be read-only, or its disk full
        notes.append(f"The index could not be kept for the next run ({error}).")
        with suppress(OSError):
            _clear(folder, keep=[])
        return Index.build(survey, job)


def _finish(folder: Location, parts: list[Part], centroids: np.ndarray, fields: dict) -> None:
    """Write the manifest, last, and clear away what earlier attempts left."""
    import faiss

    flat = faiss.IndexFlatL2(centroids.shape[1])
    flat.add(centroids)
    quantizer = faiss.serialize_index(flat).tobytes()
    files = [cast(FileArray, part["codes"]).file.name for part in parts]
    fields |= {"parts": [name.removesuffix(SUFFIX) for name in files]}
    fields |= {"quantizer_checksum": checksum(quantizer)}
    write_whole(folder / QUANTIZER, quantizer)
    write_whole(folder / MANIFEST, manifest_bytes("index", fields, [QUANTIZER, *files]))
    _clear(folder, keep=[MANIFEST, QUANTIZER, *files])


def _clear(folder: Location, keep: list[str]) -> None:
    for file in children(folder):
        is_ours = LATER_IN_A_STORE.fullmatch(f"{INDEX_FOLDER}/{folder.name}/{file.name}")
        if is_ours and file.name not in keep:
            remove(file)


def _k_means(codes: np.ndarray, count: int, kernels: Kernels) -> np.ndarray:
    import faiss

    gpu = min(kernels.gpus, faiss.get_num_gpus()) > 0
    kmeans = faiss.Kmeans(
        codes.shape[1], count, niter=TRAINING_ROUNDS, min_points_per_centroid=1, gpu=gpu
    )
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(cores())
    try:
        kmeans.train(codes.astype(np.float32))
    finally:
        faiss.omp_set_num_threads(threads)
    return np.asarray(kmeans.centroids)


def _near_ones_together(points: np.ndarray) -> np.ndarray:
    """Halve along the widest direction, recursively, so that a run of cells is one region."""
    centred = points - points.mean(axis=0)
    spread = centred[:, centred.var(axis=0).argmax()]
    for _ in range(4):  # power iteration, in sums that no BLAS reorders
        axis = np.einsum("i,ij->j", spread / (np.abs(spread).max() or 1), centred)
        spread = np.einsum("ij,j->i", centred, axis)
    points = points[spread.argsort(kind="stable")]
    if len(points) <= 6:
        return points
    return np.concatenate([_near_ones_together(half) for half in np.array_split(points, 2)])


def _assigner(centroids: np.ndarray, kernels: Kernels) -> Callable[[np.ndarray], np.ndarray]:
    """Each row's nearest centroid, by the product of codes, which beats FAISS's float32 search."""
    rounded = torch.from_numpy(centroids).round().clamp(-CODE_LIMIT, CODE_LIMIT)
    targets, bias = rounded.to(torch.int8), -rounded.square().sum(dim=1) / 2

    def assign(codes: np.ndarray) -> np.ndarray:
        def step(span: slice) -> np.ndarray:
            return kernels.best(product(torch.from_numpy(codes[span])))

        with kernels.working():
            product = kernels.product_with(targets, bias, len(codes))
            return np.concatenate([*kernels.in_spans(len(codes), len(targets), step)], dtype="i4")

    return assign
