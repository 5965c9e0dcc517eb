"""The index: the rows' codes in inverted lists, by FAISS's k-means, kept beside the shards."""

from contextlib import suppress
from typing import cast

import numpy as np
import torch

from pairmine.mining.sampling import random_for
from pairmine.mining.search.backend import CODE_LIMIT, Backend
from pairmine.mining.search.codes import FEWEST_IN_A_PART, Codec, CodeScreen, Part, Pca
from pairmine.mining.search.tiles import Job, in_parts, tile_rows
from pairmine.runtime.checkpoints import SUFFIX, Arrays, Checkpoints, name_for
from pairmine.runtime.commit import INDEX_FOLDER, MANIFEST
from pairmine.runtime.files.arrays import FileArray
from pairmine.runtime.files.mapping import checksum
from pairmine.runtime.files.paths import Location, children, remove, write_whole
from pairmine.runtime.machine import spans
from pairmine.runtime.manifests import manifest_bytes, read_manifest
from pairmine.runtime.outputs import LATER_IN_A_STORE
from pairmine.runtime.progress import track
from pairmine.runtime.runner import Runner, Workers
from pairmine.store import Store
from pairmine.store.checking import Digest
from pairmine.store.sorting import stable_order

LIST = "cells"  # the name under which each code's list is stored
QUANTIZER = "quantizer.faiss"
TRAINING_ROWS_PER_LIST = 24
TRAINING_ROUNDS = 5


class Index:
    """It knows nothing of labels or thresholds, so it serves every run on the same rows."""

    def __init__(self, parts: list[Part], centroids: np.ndarray, scale: float, identity: str):
        """`identity` differs between any two indexes of the same rows."""
        order, lists = (np.concatenate([p[key][:] for p in parts]) for key in ("rows", LIST))
        self.screen = CodeScreen.of(parts, order, scale)
        self.lists = lists[self.screen.codes.rows]  # each row's list
        self.centroids, self.identity = centroids, identity

    @staticmethod
    def build(pca: Pca, job: Job, folder: Location | None = None) -> "Index":
        """With a `folder`, workers write their parts straight into it."""
        codec, rows = pca.codec(pca.index_width), len(job.vectors)
        count = list_count(rows)
        size = min(rows, count * TRAINING_ROWS_PER_LIST)
        sample = random_for("cells").choice(rows, size, replace=False)
        with track("Training the index"):
            codes = codec.encode(job.backend, job.vectors, sample)["codes"]
            centroids = _near_ones_together(_k_means(codes, count, job))
        identity, scale = name_for(codec.identity, centroids), float(codec.scale)
        parts = _sorted_codes(job, codec, centroids, identity, folder)
        if folder is not None:
            _finish(folder, parts, centroids, {"scale": scale, "identity": identity})
        return Index(parts, centroids, scale, identity)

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
        return Index(cast(list[Part], parts), centroids, manifest["scale"], manifest["identity"])


def list_count(rows: int) -> int:
    return max(1, round(0.8 * np.sqrt(rows)))


def index_folder(store: Store) -> Location | None:
    """Where the index of exactly these rows belongs, if they come from pairmine's own shards."""
    if store.path is None:
        return None
    digest = Digest()
    digest.update(np.frombuffer(store.digest.encode(), np.uint8))
    digest.update(store.rows)
    return store.path.resolve() / INDEX_FOLDER / str(digest)[:16]


def open_index(folder: Location | None, pca: Pca, job: Job, notes: list[str]) -> Index:
    """Reuse the index in `folder`, or build it and leave it there."""
    if folder is None:
        return Index.build(pca, job)
    if (folder / MANIFEST).is_file():
        try:
            index = Index.load(folder, job.runner.workers)
            notes.append("Reused the store's index.")
            return index
        except (ValueError, OSError) as error:
            notes.append(f"Rebuilt the store's index, which could not be read ({error}).")
    try:
        return Index.build(pca, job, folder)
    except OSError as error:  # the store may be read-only, or its disk full
        notes.append(f"The index could not be kept for the next run ({error}).")
        with suppress(OSError):
            _clear(folder, keep=[])
        return Index.build(pca, job)


def _sorted_codes(
    job: Job, codec: Codec, centroids: np.ndarray, stage: str, folder: Location | None
) -> list[Part]:
    """Parts that hold whole lists, with each code's row and list. They are left in `folder`.

    It is a sort in two passes, and neither the planner nor any worker holds more than a part.
    """
    vectors = job.vectors

    def encode(span: slice) -> Arrays:
        rows = np.arange(span.start, span.stop, dtype=np.int32)
        part = codec.encode(job.backend, vectors, rows)
        lists = _nearest_centroids(job.backend, part["codes"], centroids)
        return _by_list(part | {LIST: lists, "rows": rows})

    runs = in_parts(job, ("runs", stage), encode)
    lists = [run[LIST][:] for run in runs]
    ends = np.bincount(np.concatenate(lists)).cumsum()
    shares = spans(len(vectors), max(FEWEST_IN_A_PART, 4 * tile_rows(len(vectors))))
    bounds = np.unique([0, *(ends.searchsorted([share.stop for share in shares]) + 1)])
    cuts = np.stack([run.searchsorted(bounds) for run in lists], axis=1)

    def merge(cut: np.ndarray) -> Arrays:
        pieces = [(run, slice(*ends)) for run, ends in zip(runs, cut.T.tolist(), strict=True)]
        return _by_list({k: np.concatenate([run[k][s] for run, s in pieces]) for k in runs[0]})

    runner = job.runner if folder is None else Runner(job.runner.workers, Checkpoints(folder))
    tasks = [cuts[part : part + 2] for part in range(len(bounds) - 1)]
    with track("Sorting the index"):
        return list(runner.map_lazily(("parts", stage), merge, tasks))


def _by_list(part: Arrays) -> Arrays:
    order = stable_order(part[LIST])
    return {key: array.take(order, axis=0) for key, array in part.items()}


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


def _k_means(codes: np.ndarray, count: int, job: Job) -> np.ndarray:
    import faiss

    gpu = min(job.backend.gpus, faiss.get_num_gpus()) > 0
    kmeans = faiss.Kmeans(
        codes.shape[1], count, niter=TRAINING_ROUNDS, min_points_per_centroid=1, gpu=gpu
    )
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(job.runner.workers.cores)
    try:
        kmeans.train(codes.astype(np.float32))
    finally:
        faiss.omp_set_num_threads(threads)
    return np.asarray(kmeans.centroids)


def _near_ones_together(points: np.ndarray) -> np.ndarray:
    """Halve along the widest direction, recursively, so that a run of lists is one region."""
    centred = points - points.mean(axis=0)
    spread = centred[:, centred.var(axis=0).argmax()]
    for _ in range(4):  # power iteration, in sums that no BLAS reorders
        axis = np.einsum("i,ij->j", spread / (np.abs(spread).max() or 1), centred)
        spread = np.einsum("ij,j->i", centred, axis)
    points = points[spread.argsort(kind="stable")]
    if len(points) <= 6:
        return points
    return np.concatenate([_near_ones_together(half) for half in np.array_split(points, 2)])


def _nearest_centroids(backend: Backend, codes: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """By the product of codes, which beats FAISS's float32 search."""

    def step(span: slice) -> np.ndarray:
        return backend.argmax(product(backend.put(codes[span]))).cpu().numpy()

    with backend.working():
        rounded = backend.put(centroids).round().clamp(-CODE_LIMIT, CODE_LIMIT)
        bias = -rounded.square().sum(dim=1) / 2
        product = backend.multiply(rounded.to(torch.int8), bias, len(codes))
        return np.concatenate([*backend.in_spans(len(codes), len(centroids), step)], dtype="i4")
