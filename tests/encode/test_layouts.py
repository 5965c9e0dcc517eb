import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

import pairmine
from pairmine import PairmineError
from pairmine.encode.layouts import holds_images, list_images


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"")
    return root


def rows(images, *columns, **options):
    table = list_images(images, **options).table
    return list(zip(*(table[name].to_pylist() for name in columns), strict=True))


def test_class_folders_in_natural_order_without_hidden_files(tmp_path):
    touch(tmp_path, "cat/10.jpg", "cat/2.JPG", "cat/._2.jpg", "cat/a.txt", "dog/old/1.png", "x.jpg")
    touch(tmp_path, "__MACOSX/cat/2.jpg", ".thumbnails/1.png")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    assert rows(tmp_path, "id", "label") == [
        ("cat/2.JPG", "cat"),
        ("cat/10.jpg", "cat"),
        ("dog/old/1.png", "dog"),
        ("x.jpg", None),
    ]


@pytest.mark.parametrize(
    "files",
    [
        ("test/b/1.jpg", "train/a/1.jpg"),
        ("Testing/b/1.jpg", "Training/a/1.jpg"),
        ("testset/b/1.jpg", "trainset/a/1.jpg"),
        ("eval/b/1.jpg", "train/a/1.jpg"),
        ("archive/seg_test/b/1.jpg", "archive/seg_train/a/1.jpg"),
        ("b/test/1.jpg", "a/train/1.jpg"),
    ],
)
def test_split_folders(tmp_path, files):
    assert sorted(rows(touch(tmp_path, *files), "label", "split")) == [
        ("a", "train"),
        ("b", "test"),
    ]


def test_unknown_and_unlabelled_splits_stay_out_of_training(tmp_path):
    touch(tmp_path, "train/a/1.jpg", "extra/a/1.jpg", "valid/a/1.jpg", "test/1.jpg", "stray.jpg")
    found = set(rows(tmp_path, "split", "label"))
    assert found == {("train", "a"), ("extra", "a"), ("val", "a"), ("test", None), (None, None)}


def test_a_class_may_be_called_train_but_test_needs_saying(tmp_path):
    touch(tmp_path, "car/1.jpg", "train/1.jpg", "test tube/1.jpg")
    assert rows(tmp_path, "label") == [("car",), ("test tube",), ("train",)]
    touch(tmp_path, "test/1.jpg")
    with pytest.raises(PairmineError, match="--layout classes"):
        list_images(tmp_path)
    assert ("test",) in rows(tmp_path, "label", layout="classes")


def test_table_keeps_cells_as_typed_and_reads_windows_paths(tmp_path):
    touch(tmp_path, "img/a.jpg", "img/b.jpg")
    table = tmp_path / "list.csv"
    table.write_text("\ufeffID;File;Label;place\r\n007;img\\a.jpg;NA;sea\r\n8;img/b.jpg;None;\r\n")
    assert rows(table, "id", "label", "place", "path") == [
        ("007", "NA", "sea", str(tmp_path / "img/a.jpg")),
        ("8", "None", None, str(tmp_path / "img/b.jpg")),
    ]


def test_paths_of_another_machine_are_explained(tmp_path):
    (tmp_path / "list.csv").write_text("path,label\nC:\\photos\\a.jpg,cat\n")
    with pytest.raises(PairmineError, match="relative to the table"):
        list_images(tmp_path / "list.csv")


def test_parquet_table_beside_the_folder_with_named_columns(tmp_path):
    touch(tmp_path, "img/a.jpg", "img/b.jpg")
    columns = {"left": ["a.jpg"], "right": ["b.jpg"], "y": [3], "fold": ["test"]}
    pq.write_table(pa.table(columns), labels := tmp_path / "t.parquet")
    with pytest.raises(PairmineError, match="--path-column"):
        list_images(tmp_path / "img", labels=labels)
    named = {"path_column": "right", "label_column": "y", "split_column": "fold"}
    found = rows(tmp_path / "img", "id", "label", "split", labels=labels, **named)
    assert found == [("b.jpg", 3, "test")]


def test_metadata_file_inside_the_folder_gives_the_labels(tmp_path):
    touch(tmp_path, "001.jpg")
    (tmp_path / "metadata.csv").write_text("file_name,label\n001.jpg,cat\n")
    assert rows(tmp_path, "id", "label") == [("001.jpg", "cat")]


def test_metadata_files_of_the_splits_give_the_labels(tmp_path):
    for split, label in (("train", "cat"), ("test", "dog")):
        touch(tmp_path, f"{split}/a.jpg")
        (tmp_path / split / "metadata.csv").write_text(f"file_name,label\na.jpg,{label}\n")
    assert rows(tmp_path, "id", "label", "split", "path") == [
        ("test/a.jpg", "dog", "test", str(tmp_path / "test/a.jpg")),
        ("train/a.jpg", "cat", "train", str(tmp_path / "train/a.jpg")),
    ]


def test_webdataset_shards(tmp_path, draw, clip, plain_clip):
    pictures = [draw(tmp_path / "source", f"{k}.png") / f"{k}.png" for k in range(4)]
    (shards := tmp_path / "shards").mkdir()
    for name, numbers in (("train-2.tar", [0, 1]), ("train-10.tar.gz", [2]), ("test-0.tar", [3])):
        with (shards / name).open("wb") as file:
            writer = webdataset.TarWriter(file, compress=name.endswith("gz"))
            for place, k in enumerate(numbers):  # so keys repeat between shards
                sample = {"png": pictures[k].read_bytes(), "mask.png": b"", "cls": k % 2}
                writer.write({"__key__": f"v1.0/{place}", "json": {"place": f"p{k}"}} | sample)
            writer.close()
    store = pairmine.embed(shards, tmp_path / "store", model=clip)
    assert store.table(["id", "label", "split", "place"]).to_pydict() == {
        "id": [
            "test-0.tar/v1.0/0.png",
            "train-2.tar/v1.0/0.png",
            "train-2.tar/v1.0/1.png",
            "train-10.tar.gz/v1.0/0.png",
        ],
        "label": [1, 0, 1, 0],
        "split": ["test", "train", "train", "train"],
        "place": ["p3", "p0", "p1", "p2"],
    }
    expected = plain_clip([pictures[k] for k in (3, 0, 1, 2)])
    assert store.to_numpy() == pytest.approx(expected, abs=1e-5)
    assert rows([shards / "train-2.tar", shards / "test-0.tar"], "place") == [
        ("p0",),
        ("p1",),
        ("p3",),
    ]


def test_tar_with_scattered_samples_and_a_cut_copy(tmp_path):
    with tarfile.open(tar := tmp_path / "a.tar", "w") as archive:
        files = {"./1.jpg": b"x" * 2000, "./2.jpg": b"y", "./2.cls": b"dog\n", "./1.cls": b"cat"}
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert rows(tar, "label") == [("cat",), ("dog",)]
    tar.write_bytes(tar.read_bytes()[:1500])
    with pytest.raises(PairmineError, match=r"a\.tar is damaged"):
        list_images(tar)


def test_waterbirds(tmp_path):
    root = touch(tmp_path / "waterbirds_v1.0", *(f"001.Albatross/{k}.jpg" for k in "abc"))
    (root / "metadata.csv").write_text(
        "img_id,img_filename,y,split,place,place_filename\n"
        "1,001.Albatross/a.jpg,1,2,1,/o/ocean/1.jpg\n"
        "2,001.Albatross/b.jpg,1,0,0,/b/bamboo/2.jpg\n"
        "3,001.Albatross/c.jpg,0,1,1,/l/lake/3.jpg\n"
    )
    assert rows(tmp_path, "id", "label", "split", "place") == [
        ("001.Albatross/a.jpg", "waterbird", "test", "water"),
        ("001.Albatross/b.jpg", "waterbird", "train", "land"),
        ("001.Albatross/c.jpg", "landbird", "val", "water"),
    ]
    assert list_images(root).groups == ("place",)


def test_urbancars_without_its_masks(tmp_path):
    train, held = "bg-0.95_co_occur_obj-0.95/train", "bg-0.5_co_occur_obj-0.5"
    cells = (
        f"{train}/obj-urban_bg-urban_co_occur_obj-country",
        f"{held}/val/obj-country_bg-urban_co_occur_obj-urban",
        f"{held}/test/obj-urban_bg-country_co_occur_obj-urban",
    )
    names = ("000.jpg", "000_mask.png", "000_co_occur_obj_mask.png")
    touch(tmp_path / "urbancars", *(f"{cell}/{name}" for cell in cells for name in names))
    assert rows(tmp_path, "split", "label", "background", "object") == [
        ("train", "urban", "urban", "country"),
        ("val", "country", "urban", "urban"),
        ("test", "urban", "country", "urban"),
    ]
    assert list_images(tmp_path).groups == ("background", "object")


def test_original_bar(tmp_path):
    touch(tmp_path, "train/climbing_0.jpg", "train/pole vaulting_12.jpg", "test/diving_3.jpg")
    assert rows(tmp_path, "split", "label") == [
        ("train", "climbing"),
        ("train", "pole vaulting"),
        ("test", "diving"),
    ]


@pytest.mark.parametrize(("ratio", "folder"), [(1, "1pct"), ("5%", "5pct")])
def test_bar_with_conflicting_images(tmp_path, ratio, folder):
    conflicts = ("train/conflict/1pct/1/b_1_1.png", "train/conflict/5pct/1/c_1_1.png")
    touch(tmp_path, "train/align/0/a_0_0.png", *conflicts, "valid/0/d_0_0.png", "test/1/e_1_0.png")
    assert rows(tmp_path, "split", "label", "aligned", ratio=ratio) == [
        ("train", "0", True),
        ("train", "1", False),
        ("val", "0", None),
        ("test", "1", None),
    ]
    assert folder in rows(tmp_path, "id", ratio=ratio)[1][0]
    with pytest.raises(PairmineError, match="--ratio, one of '1pct', '5pct'"):
        list_images(tmp_path)


@pytest.mark.parametrize("ratio", [0.5, 1.0, "2pct", "5"])
def test_bffhq(tmp_path, ratio):
    for each in ("0.5", "1", "2", "5"):
        touch(tmp_path, f"{each}pct/align/0/7_0_0.png", f"{each}pct/conflict/1/8_1_0.png")
    touch(tmp_path, "valid/9_1_1.png", "test/10_0_1.png")
    folder = {0.5: "0.5pct", 1.0: "1pct", "2pct": "2pct", "5": "5pct"}[ratio]
    assert rows(tmp_path, "id", "split", "label", "gender", ratio=ratio) == [
        (f"{folder}/align/0/7_0_0.png", "train", 0, 0),
        (f"{folder}/conflict/1/8_1_0.png", "train", 1, 0),
        ("valid/9_1_1.png", "val", 1, 1),
        ("test/10_0_1.png", "test", 0, 1),
    ]


def test_celeba_pairs_its_two_files_by_name(tmp_path):
    root = touch(tmp_path / "celebA/data", *(f"img_align_celeba/{k}.jpg" for k in (1, 2, 3)))
    (root / "list_attr_celeba.csv").write_text(
        "image_id,Blond_Hair,Male,Smiling\n1.jpg,1,-1,-1\n2.jpg,-1,1,1\n3.jpg,1,1,-1\n"
    )
    (root / "list_eval_partition.csv").write_text("image_id,partition\n3.jpg,2\n1.jpg,0\n2.jpg,1\n")
    assert rows(tmp_path / "celebA", "id", "label", "Male", "split") == [
        ("1.jpg", 1, 0, "train"),
        ("2.jpg", 0, 1, "val"),
        ("3.jpg", 1, 1, "test"),
    ]
    assert rows(root, "label", label_column="Smiling") == [(0,), (1,), (0,)]


def test_embeddings_are_not_taken_for_images(tmp_path):
    touch(tmp_path, "photos/cat/a.jpg", "photos/labels.csv", "arrays/0.npy", "arrays/plot.png")
    touch(tmp_path, "splits/train/0.npy", "splits/plot.png")
    pq.write_table(pa.table({"path": ["a.jpg"], "clip": [[0.1, 0.2]]}), tmp_path / "e.parquet")
    pq.write_table(pa.table({"path": ["a.jpg"], "age": [3.5]}), tmp_path / "paths.parquet")
    names = ",".join(f"f{k}" for k in range(32))
    (tmp_path / "wide.csv").write_text(f"path,{names}\na.jpg{',0.25' * 32}\n")
    images = [entry.name for entry in sorted(tmp_path.iterdir()) if holds_images(entry)]
    assert images == ["paths.parquet", "photos"]


@pytest.mark.parametrize(
    "form", ["seg_{0}/seg_{0}/{1}", "{0}/{1}/images", "{0}/images/{1}", "{0}ing_set/{0}/{1}"]
)
def test_folders_that_only_wrap_are_no_classes(tmp_path, form):
    pairs = [(split, label) for split in ("test", "train") for label in ("sea", "train")]
    touch(tmp_path, *(f"{form.format(*pair)}/1.jpg" for pair in pairs), "seg_pred/seg_pred/1.jpg")
    assert set(rows(tmp_path, "split", "label")) == {*pairs, ("seg_pred", None)}


def test_two_test_folders_stay_apart(tmp_path):
    splits = ["eval", "test_id", "test_ood", "train"]
    touch(tmp_path, *(f"{split}/a/1.jpg" for split in splits))
    assert [split for (split,) in rows(tmp_path, "split")] == splits


def test_the_same_folders_at_two_levels_need_saying(tmp_path):
    touch(tmp_path, *(f"{a}/{b}/1.jpg" for a in ("photo", "sketch") for b in ("cat", "dog")))
    with pytest.raises(PairmineError, match="--layout domains"):
        list_images(tmp_path)
    assert rows(tmp_path, "label", "domain", layout="domains")[1] == ("dog", "photo")
    touch(tmp_path, "art_painting/cat/1.jpg", "cartoon/cat/1.jpg")  # now it is PACS
    assert rows(tmp_path, "label", "domain")[0] == ("cat", "art_painting")


def test_tiny_imagenet(tmp_path):
    touch(tmp_path, "train/n01/images/n01_0.JPEG", "test/images/test_0.JPEG")
    touch(tmp_path, "val/images/val_0.JPEG", "val/images/val_1.JPEG")
    notes = "val_1.JPEG\tn01\t0\t3\t4\t6\nval_0.JPEG\tn02\t5\t2\t5\t9\n"
    (tmp_path / "val/val_annotations.txt").write_text(notes)
    expected = [("train", "n01"), ("val", "n02"), ("val", "n01"), ("test", None)]
    assert rows(tmp_path, "split", "label") == expected


def test_img2datasets_files(tmp_path):
    for k, label in enumerate(["cat", "dog", "cat"]):
        stem = f"0000{k // 2}/00000000{k}"
        touch(tmp_path, f"{stem}.jpg", f"{stem}.txt", f"0000{k // 2}_stats.json")
        (tmp_path / f"{stem}.json").write_text(json.dumps({"key": stem[6:], "label": label}))
    pq.write_table(pa.table({"key": ["000000000"]}), tmp_path / "00000.parquet")
    assert holds_images(tmp_path)
    assert rows(tmp_path, "label") == [("cat",), ("dog",), ("cat",)]


def test_celebas_own_lists(tmp_path):
    touch(tmp_path, *(f"Img/img_align_celeba/00000{k}.jpg" for k in (1, 2)), "Anno/a", "Eval/a")
    (tmp_path / "Anno/list_attr_celeba.txt").write_bytes(
        b"2\r\nBald Blond_Hair Male \r\n000001.jpg -1  1 -1\r\n000002.jpg  1 -1  1\r\n"
    )
    (tmp_path / "Eval/list_eval_partition.txt").write_text("000002.jpg 2\n000001.jpg 0\n")
    assert rows(tmp_path, "id", "label", "Male", "split") == [
        ("000001.jpg", 1, 0, "train"),
        ("000002.jpg", 0, 1, "test"),
    ]


def test_kaggles_table_names_images_without_folder_or_extension(tmp_path, caplog):
    touch(tmp_path, "train/7.jpg", "train/10.png", "test/11.jpg")
    (table := tmp_path / "labels.csv").write_text("id,label\n10,thé\n7,café\n", encoding="cp1252")
    assert rows(tmp_path, "label", "path", labels=table, encoding="cp1252") == [
        ("thé", str(tmp_path / "train/10.png")),
        ("café", str(tmp_path / "train/7.jpg")),
    ]
    assert "not in the table, and are left out: 'test/11.jpg'" in caplog.text
    touch(tmp_path, "test/7.jpg")
    with pytest.raises(PairmineError, match="Several images"):
        list_images(tmp_path, labels=table, encoding="cp1252")


def test_an_image_that_is_listed_twice_is_refused(tmp_path):
    (touch(tmp_path, "a.jpg") / "t.csv").write_text("path,label\na.jpg,cat\na.jpg,dog\n")
    with pytest.raises(PairmineError, match=r"more than once: 'a\.jpg'"):
        list_images(tmp_path / "t.csv")


def shard(path, samples):
    with webdataset.TarWriter(str(path), encoder=False) as writer:
        for key, sample in samples.items():
            writer.write({"__key__": key} | sample)
    return path


def test_a_sample_with_several_dotted_extensions_is_one_row(tmp_path):
    sample = {"rgb.jpg": b"x", "depth.png": b"y", "class.cls": b"3", "meta.json": b'{"site": "a"}'}
    tar = shard(tmp_path / "a.tar", {"0": sample, "1": sample | {"class.cls": b"4"}})
    expected = [("0.rgb.jpg", 3, "a"), ("1.rgb.jpg", 4, "a")]
    assert rows(tar, "member", "label", "site") == expected
    shard(tar, {"0": {"left.jpg": b"l", "right.jpg": b"r", "label.txt": b"cat"}})
    with pytest.raises(PairmineError, match=r"--path-column left\.jpg"):
        list_images(tar)
    found = list_images(tar, path_column="right.jpg")
    assert (found.table["label"].to_pylist(), list(found.contents())) == (["cat"], [b"r"])


@pytest.mark.parametrize("count", [2, 12])
def test_keys_with_dots_in_them_are_not_one_sample(tmp_path, count):
    samples = {f"cat.{k}": {"jpg": b"x", "cls": b"%d" % k} for k in range(count)}
    assert rows(shard(tmp_path / "a.tar", samples), "label") == [(k,) for k in range(count)]


@pytest.mark.parametrize("saved_to_disk", [False, True])
def test_hub_files_that_hold_images(tmp_path, draw, clip, plain_clip, saved_to_disk):
    import datasets

    pictures = [draw(tmp_path / "source", f"{k}.png") / f"{k}.png" for k in range(7)]
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"])
    )
    columns = {"image": [{"bytes": p.read_bytes(), "path": None} for p in pictures]}
    whole = datasets.Dataset.from_dict(columns | {"label": [0, 1, 0, 1, -1, 0, 1]}, features)
    spans = {"test_id": [5], "test_ood": [6], "train": range(5)}
    parts = datasets.DatasetDict({name: whole.select(span) for name, span in spans.items()})
    if saved_to_disk:
        parts.save_to_disk(tmp_path / "hub")
    else:
        for name, part in parts.items():
            part.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001.parquet", batch_size=2)
    assert holds_images(tmp_path / "hub")
    store = pairmine.embed(tmp_path / "hub", tmp_path / "store", model=clip, precision="float32")
    assert store.table(["label", "split"]).to_pydict() == {
        "label": ["a", "b", "a", "b", "a", "b", None],
        "split": ["test_id", "test_ood", *["train"] * 5],
    }
    assert store.to_numpy() == pytest.approx(plain_clip(pictures[5:] + pictures[:5]), abs=1e-5)
    images = list_images(tmp_path / "hub")
    some = images.read(images.table.take([5, 6]))
    assert list(some) == [picture.read_bytes() for picture in pictures[3:5]]
