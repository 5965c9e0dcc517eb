"""Each format, on a file that its own library wrote."""

import pickle
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from faiss.contrib import vecs_io

import pairmine
from pairmine import PairmineError

pytestmark = pytest.mark.usefixtures("here")


def assert_reads(path, X, labels=None, **options):
    """Directly and through an import, with the same digest."""
    direct = pairmine.open(path, **options)
    imported = pairmine.import_data(path, "store", overwrite=True, **options)
    for store in (direct, imported):
        np.testing.assert_array_equal(store.to_numpy(), X)
        if labels is not None:
            assert store.column("label").to_pylist() == list(labels)
    assert direct.digest == imported.digest
    return direct


def write_stream(table, path, rows=5):
    with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=rows)


LIST_TYPES = {
    "list": lambda X: pa.array(list(X)),
    "large": lambda X: pa.array(list(X), pa.large_list(pa.float32())),
    "fixed": lambda X: pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray,
}
WRITERS = {
    "a.parquet": lambda table, path: pq.write_table(table, path, row_group_size=5),
    "zipped.feather": lambda table, path: feather.write_feather(table, path, chunksize=5),
    "file.arrow": lambda table, path: feather.write_feather(table, path, "uncompressed"),
    "stream.arrow": write_stream,
}


@pytest.mark.filterwarnings("ignore:.*feather")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kind", LIST_TYPES)
def test_arrow_and_parquet(X, y, kind, name):
    WRITERS[name](pa.table({"vector": LIST_TYPES[kind](X), "Label": y}), name)
    assert_reads(name, X, y)


def test_a_tensor_of_patches_is_not_flattened(X):
    patches = pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(12, 2, 4))
    pq.write_table(pa.table({"embedding": patches}), "a.parquet")
    with pytest.raises(PairmineError, match="not flat lists"):
        pairmine.open("a.parquet")


def test_two_vector_columns_need_a_name(X):
    pq.write_table(pa.table({"image": list(X), "text": list(-X)}), "a.parquet")
    with pytest.raises(PairmineError, match=r"'image', 'text'.*--embedding-column"):
        pairmine.open("a.parquet")
    assert_reads("a.parquet", -X, embedding_column="text")


def test_a_stream_cut_between_batches_is_refused(table):
    write_stream(table, "whole.arrow")
    write_stream(table[:10], "short.arrow")
    Path("cut.arrow").write_bytes(Path("whole.arrow").read_bytes()[: -8 + size("short.arrow")])
    assert len(pa.ipc.open_stream("cut.arrow").read_all()) == 10
    with pytest.raises(PairmineError, match=r"cut\.arrow.*cut short"):
        pairmine.open("cut.arrow")


def size(name):
    return Path(name).stat().st_size


@pytest.fixture
def dataset(X):
    data = datasets.Dataset.from_dict({"embedding": list(X), "label": [1, 0, -1] * 4})
    return data.cast_column("label", datasets.ClassLabel(names=["zebra", "ant"]))


NAMES = ["ant", "zebra", None] * 4


def test_hugging_face_folder_has_class_names_and_unlabelled_rows(dataset, X):
    dataset.save_to_disk("saved", num_shards=3)
    datasets.load_from_disk("saved").filter(lambda row: row["label"] == 0)  # leaves a cache file
    store = assert_reads("saved", X, NAMES)
    assert store.classes.tolist() == ["ant", "zebra"]
    assert len(store.labelled()) == 8


def test_hugging_face_parquet_has_class_names(dataset, X):
    dataset.to_parquet("a.parquet")
    assert_reads("a.parquet", X, NAMES)


def test_hugging_face_splits_stay_apart(dataset, X):
    parts = {"test": dataset.select(range(3)), "fold": dataset.select(range(3, 5))}
    both = datasets.DatasetDict(parts | {"train": dataset.select(range(5, 12))})
    both.save_to_disk("saved")
    for store in (assert_reads("saved", X, NAMES), pairmine.store.as_store(both)):
        assert store.column("split").to_pylist() == ["test"] * 3 + ["fold"] * 2 + ["train"] * 7
        np.testing.assert_array_equal(store.split(default="train").to_numpy(), X[5:])


def test_hugging_face_in_memory_follows_a_selection(dataset, X):
    store = pairmine.store.as_store(dataset.select([7, 2, 0]).with_format("torch"))
    np.testing.assert_array_equal(store.to_numpy(), X[[7, 2, 0]])
    assert store.column("label").to_pylist() == ["zebra", None, "ant"]


@pytest.fixture
def clip_folder(X):
    for name in ("img_emb", "text_emb", "metadata"):
        Path("clip", name).mkdir(parents=True)
    for number, span in ((0, slice(0, 4)), (2, slice(4, 9)), (10, slice(9, 12))):
        np.save(f"clip/img_emb/img_emb_{number}.npy", X[span].astype(np.float16))
        np.save(f"clip/text_emb/text_emb_{number}.npy", -X[span].astype(np.float16))
        frame = pd.DataFrame({"image_path": [f"im/{k}.jpg" for k in range(12)][span]})
        frame = frame.assign(caption="a photo") if number == 2 else frame
        frame.to_parquet(f"clip/metadata/metadata_{number:02d}.parquet")
    return "clip"


def test_clip_retrieval(clip_folder, X, y):
    rows = pd.DataFrame({"image_path": [f"im\\{k}.jpg" for k in range(12)], "label": y})
    rows[::-1].to_csv("labels.csv", index=False)
    store = assert_reads(clip_folder, X.astype(np.float16))
    assert store.column("caption").to_pylist() == [None] * 4 + ["a photo"] * 5 + [None] * 3
    assert_reads(clip_folder, -X.astype(np.float16), embedding_column="text_emb")
    for id_column in (None, "image_path"):
        joined = pairmine.open(clip_folder, labels="labels.csv", id_column=id_column)
        assert joined.column("label").to_pylist() == y


def test_clip_retrieval_parts_must_pair_up(clip_folder, X):
    np.save("clip/img_emb/img_emb_2.npy", X[:2])
    with pytest.raises(PairmineError, match=r"2 rows but metadata_02\.parquet has 5"):
        pairmine.open(clip_folder)
    Path("clip/img_emb/img_emb_2.npy").unlink()
    with pytest.raises(PairmineError, match="parts 2 are in only one"):
        pairmine.open(clip_folder)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i1", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_npy(X, dtype, order):
    X = (X * 10).astype(dtype, order=order)
    np.save("a.npy", X)
    assert_reads("a.npy", X)


def test_npy_of_stacked_single_rows(X):
    np.save("a.npy", X[:, None])
    assert_reads("a.npy", X)


def test_npy_saved_twice_into_one_file_is_refused(X):
    with Path("a.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(PairmineError, match="several files joined"):
        pairmine.open("a.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(X, y, save, caplog):
    save("a.npz", features=X, labels=np.array(y), ids=np.arange(12).astype("S"), names=["a", "b"])
    store = assert_reads("a.npz", X, y)
    assert store.ids.to_pylist()[:2] == ["0", "1"]
    assert "not 'names'" in caplog.text


def test_npz_labels_must_match_the_rows(X):
    np.savez("a.npz", X=X, y=np.arange(11))
    with pytest.raises(PairmineError, match=r"'y' has shape \(11,\), not \(12,\)"):
        pairmine.open("a.npz", label_column="y")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pt", "plain.pt", "plain.npy"])
def test_nothing_is_unpickled(X, name):
    objects = np.array([Trap()] * 12)
    np.save("a.npy", objects)
    np.savez("a.npz", embedding=X, label=objects)
    torch.save({"embedding": Trap()}, "a.pt")
    for plain in ("plain.pt", "plain.npy"):
        Path(plain).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(PairmineError, match=name):
        pairmine.open(name)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torch_and_safetensors(X, y, dtype):
    tensor, numbers = torch.from_numpy(X).to(dtype), torch.arange(12) % 3
    expected = tensor.float().numpy()
    saves = [
        (tensor.clone().requires_grad_(), None),
        ({"features": tensor, "labels": y, "notes": [[1], []], "config": {"a": 1}}, y),
        ({f"{k}.jpg": row for k, row in enumerate(tensor)}, None),
        ((tensor, numbers), numbers.tolist()),
        (list(tensor), None),
        (list(tensor.split(5)), None),
        (tensor.T.contiguous().T, None),
    ]
    for number, (saved, labels) in enumerate(saves):
        torch.save(saved, f"{number}.pt")
        assert_reads(f"{number}.pt", expected, labels)
    safetensors.torch.save_file({"x": tensor, "label": numbers}, "a.safetensors", {"by": "me"})
    assert_reads("a.safetensors", expected, numbers.tolist())


def test_torch_file_of_numpy_arrays_says_how_to_save(X):
    torch.save({"embedding": X}, "a.pt")
    with pytest.raises(PairmineError, match=r"torch\.from_numpy"):
        pairmine.open("a.pt")


def write_bin(path, X):
    Path(path).write_bytes(np.array(X.shape, "<u4").tobytes() + X.tobytes())


def test_vecs_and_bin(X):
    whole = np.abs(X * 50).astype(np.uint8)
    vecs_io.fvecs_write("a.fvecs", X)
    vecs_io.ivecs_write("a.ivecs", whole.astype(np.int32))
    Path("a.bvecs").write_bytes(b"".join(b"\x08\0\0\0" + row.tobytes() for row in whole))
    np.testing.assert_array_equal(vecs_io.bvecs_mmap("a.bvecs"), whole)
    write_bin("a.fbin", X)
    write_bin("a.u8bin", whole)
    for name in ("a.fvecs", "a.fbin"):
        assert_reads(name, X)
    for name in ("a.ivecs", "a.bvecs", "a.u8bin"):
        assert_reads(name, whole)


def test_fvecs_of_two_widths_is_refused(X):
    vecs_io.fvecs_write("a.fvecs", X)
    vecs_io.fvecs_write("b.fvecs", np.ascontiguousarray(X[:3, :2]))
    Path("c.fvecs").write_bytes(Path("a.fvecs").read_bytes() + Path("b.fvecs").read_bytes())
    with pytest.raises(PairmineError, match="row 12 is not 8 values long"):
        pairmine.open("c.fvecs")


SAVERS = {
    "a.parquet": lambda X, path: pq.write_table(pa.table({"embedding": list(X)}), path),
    "a.arrow": lambda X, path: write_stream(pa.table({"embedding": list(X)}), path),
    "a.npy": lambda X, path: np.save(path, X),
    "a.npz": lambda X, path: np.savez(path, X),
    "a.pt": lambda X, path: torch.save(torch.from_numpy(X), path),
    "a.safetensors": lambda X, path: safetensors.numpy.save_file({"x": X}, path),
    "a.fvecs": lambda X, path: vecs_io.fvecs_write(path, X),
    "a.fbin": lambda X, path: write_bin(path, X),
    "a.jsonl": lambda X, path: pd.DataFrame({"x": list(X)}).to_json(
        path, orient="records", lines=True
    ),
    "a.csv": lambda X, path: pd.DataFrame({"embedding": X.tolist()}).to_csv(path),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("keep", [0, 3, -10])
def test_a_cut_file_gets_one_message_and_no_store(X, name, keep):
    SAVERS[name](X, name)
    Path(name).write_bytes(Path(name).read_bytes()[:keep])
    with pytest.raises(PairmineError, match=f"{name}|no usable rows"):
        pairmine.import_data(name, "store")
    assert [path.name for path in Path().iterdir()] == [name]
