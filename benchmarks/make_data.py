"""Encode the data that the benchmarks and the demo use.

    python -m benchmarks.make_data fashion FOLDER   # Fashion-MNIST's 70,000 images through CLIP
    python -m benchmarks.make_data pools FOLDER     # the accuracy suite's pools
    python -m benchmarks.make_data demo pairmine/sample

Needs Debian's `dataset-fashion-mnist` and, for the text pool, `wordnet-base`. Files that exist
are left alone, except the demo's.
"""

import argparse
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import pairmine
from benchmarks import composites, glosses
from benchmarks.suite import POOLS

ENCODERS = {
    "clip": "hf-hub:timm/vit_base_patch32_clip_224.openai",
    "siglip": "hf-hub:timm/ViT-B-16-SigLIP",
}
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def embed_images(images: Iterable[Image.Image], encoder: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as name:
        folder, paths = Path(name), []
        for number, image in enumerate(images):
            paths.append(f"{number}.png")
            image.save(folder / paths[-1], compress_level=1)
        pq.write_table(pa.table({"path": paths}), folder / "images.parquet")
        options = {"model": ENCODERS[encoder], "precision": "float32"}
        return pairmine.embed(folder / "images.parquet", folder / "store", **options).to_numpy()


def embed_with_dino(images: Iterable[Image.Image]) -> np.ndarray:
    """DINOv2-small at 112 pixels: a quarter of the work, and the items have only 28."""
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    from torchvision.transforms.functional import normalize, to_tensor
    from transformers import AutoModel

    model, parts, images = AutoModel.from_pretrained("facebook/dinov2-small"), [], iter(images)
    while batch := [to_tensor(image.resize((112, 112))) for image in islice(images, 32)]:
        with torch.inference_mode():
            pixels = normalize(torch.stack(batch), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
            parts.append(model(pixels).pooler_output.numpy())
    return np.concatenate(parts)


def make_pool(name: str, file: Path) -> None:
    encoder, recipe = POOLS[name]
    if encoder == "text":
        from sentence_transformers import SentenceTransformer

        texts, topics = glosses.load_glosses()
        rows = composites.plan(recipe, topics)
        vectors = SentenceTransformer(SENTENCE_ENCODER).encode(glosses.sentences(rows, texts))
    else:
        images, names = composites.load_fashion()
        rows = composites.plan(recipe, names)
        pictures = composites.render(rows, images, names)
        vectors = (
            embed_with_dino(pictures) if encoder == "dino" else embed_images(pictures, encoder)
        )
    save(rows.drop_columns("item"), vectors, file)


def save(rows: pa.Table, vectors: np.ndarray, file: Path) -> None:
    lists = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float16).ravel(), vectors.shape[1])
    pq.write_table(rows.append_column("embedding", lists), file, compression="zstd")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("fashion", "pools", "demo"))
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.what == "demo":
        make_pool("demo", args.folder / "shoes.parquet")
    elif args.what == "pools":
        for name in POOLS:
            if not (file := args.folder / f"{name}.parquet").exists():
                make_pool(name, file)
    elif not (file := args.folder / "fashion.parquet").exists():
        images, names = composites.load_fashion()
        save(pa.table({"label": names}), embed_images(map(Image.fromarray, images), "clip"), file)


if __name__ == "__main__":
    main()
