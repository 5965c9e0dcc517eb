import shutil

import pytest
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config

import pairmine
from pairmine import PairmineError
from pairmine.encode.encoder import load_encoder, load_recorded
from pairmine.encode.names import SHORT_NAMES, resolve

pytestmark = pytest.mark.slow


@torch.no_grad()
def plain_timm(folder, store, **options):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **options).eval()
    size = options.get("img_size", 32)
    transform = create_transform(**resolve_model_data_config(model) | {"input_size": size})
    paths = store.column("path").to_pylist()
    return model(torch.stack([transform(Image.open(path)) for path in paths])).numpy()


@pytest.mark.parametrize("threads", [1, 2])
def test_open_clip_matches_its_own_loop(tmp_path, colours, clip, plain_clip, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        store = pairmine.embed(colours, tmp_path / "store", model=clip, precision="float32")
    finally:
        torch.set_num_threads(before)
    paths = [colours / name for name in store.ids.to_pylist()]
    assert len(paths) == 22
    assert store.to_numpy() == pytest.approx(plain_clip(paths), abs=1e-5)


@pytest.mark.parametrize("size", [32, 48])
def test_timm_matches_its_own_loop_at_any_size(tmp_path, colours, vit, size):
    store = pairmine.embed(colours, tmp_path / "store", model=vit, image_size=size)
    assert store.to_numpy() == pytest.approx(plain_timm(vit, store, img_size=size), abs=1e-4)
    assert store.encoder["preprocessing"]["size"] == [size, size]
    assert load_recorded(store.encoder).towers.preprocess(Image.new("RGB", (9, 9))).shape[1] == size


def test_dinov3_gives_its_class_token(tmp_path, colours, save_timm):
    folder = save_timm("vit_small_patch16_dinov3")
    store = pairmine.embed(colours, tmp_path / "store", model=folder, image_size=32)
    assert store.encoder["pooling"] == "token"
    expected = plain_timm(folder, store, global_pool="token")
    assert store.to_numpy() == pytest.approx(expected, abs=1e-4)


def test_transformers_classifier_gives_its_class_token_and_no_random_pooling(tmp_path, colours):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "num_hidden_layers": 1}
    config = transformers.ViTConfig(num_attention_heads=2, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "vit")
    store = pairmine.embed(colours, tmp_path / "store", model=tmp_path / "vit")
    inputs = processor(
        [Image.open(p) for p in store.column("path").to_pylist()], return_tensors="pt"
    )
    expected = model.vit(**inputs).last_hidden_state[:, 0].detach().numpy()
    assert store.to_numpy() == pytest.approx(expected, abs=1e-4)
    assert load_encoder(tmp_path / "vit").record == store.encoder


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (
            ("open_clip", "ViT-L-14-336-quickgelu:openai"),
            "clip-large-336 ViT-L-14-336/openai hf-hub:timm/vit_large_patch14_clip_336.openai",
        ),
        (("open_clip", "ViT-B-16-SigLIP:webli"), "SigLIP ViT-B-16-SigLIP timm/ViT-B-16-SigLIP"),
        (("open_clip", "ViT-SO400M-14-SigLIP-384:webli"), "timm/ViT-SO400M-14-SigLIP-384"),
        (
            ("timm", "vit_small_patch14_dinov2.lvd142m"),
            "dinov2 vit_small_patch14_dinov2 hf-hub:timm/vit_small_patch14_dinov2.lvd142m",
        ),
    ],
)
def test_all_spellings_of_a_model_agree(expected, spellings):
    assert {resolve(name) for name in spellings.split()} == {expected}


def test_openais_own_names():
    assert resolve("ViT-B/32") == resolve("clip")
    assert resolve("ViT-L/14@336px") == resolve("clip-large-336")
    assert resolve("ViT-B/16:laion2b_s34b_b88k") == ("open_clip", "ViT-B-16:laion2b_s34b_b88k")


def test_every_short_name_is_known_to_its_library():
    for name in SHORT_NAMES:
        assert resolve(name)[0] == ("timm" if name.startswith("dino") else "open_clip")


def test_the_record_follows_the_weights_and_not_their_place(tmp_path, clip, other_clip):
    record = load_encoder(clip).record
    assert load_encoder(shutil.copytree(clip, tmp_path / "copy")).record == record
    assert load_encoder(other_clip).record != record
    with pytest.raises(PairmineError, match="differs in its weights"):
        load_recorded(record, other_clip)
    shutil.rmtree(tmp_path / "copy")
    with pytest.raises(PairmineError, match="--encoder"):
        load_recorded(record)


@pytest.mark.parametrize("library", ["clip", "vit"])
def test_missing_weights_are_an_error(tmp_path, request, library):
    skip = shutil.ignore_patterns("*.safetensors")
    folder = shutil.copytree(request.getfixturevalue(library), tmp_path / "bare", ignore=skip)
    with pytest.raises(PairmineError, match="Cannot load the model"):
        load_encoder(folder)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B-32", "which weights"),
        ("ViT-B-32:nobody", "which weights"),
        ("clop", "no model"),
        ("resnet18.nobody", "no weights"),
        ("./nowhere", "not a model folder"),
    ],
)
def test_unknown_names_are_explained(name, message):
    with pytest.raises(PairmineError, match=message):
        load_encoder(name)


def test_a_size_that_the_model_cannot_take_is_explained(save_timm):
    with pytest.raises(PairmineError, match="multiple of its patch size"):
        load_encoder(save_timm("vit_small_patch16_dinov3"), image_size=40)


def test_a_fixed_size_is_not_silently_kept(clip):
    with pytest.raises(PairmineError, match="one image size"):
        load_encoder(clip, image_size=64)
