"""Images per second of `pairmine.embed` against open_clip's usual float32 DataLoader loop.

    python -m benchmarks.embed_speed --images 512

Both read the same JPEG files with the model already loaded. pairmine's time also covers listing
the folder, its trial of low precision and writing the store.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import pairmine
from pairmine.encode.encoder import load_encoder
from pairmine.encode.names import resolve
from pairmine.runtime.machine import resolve_device

PHOTO_SIZE = (500, 375)  # a typical ImageNet photograph


def write_photos(folder: Path, count: int) -> None:
    """Random crops of scikit-learn's two sample photographs, named so that any order agrees."""
    rng, photos = np.random.default_rng(0), load_sample_images().images
    for number in range(count):
        top, left, bottom, right = rng.integers(1, 150, 4)
        crop = Image.fromarray(photos[number % 2][top:-bottom, left:-right])
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        crop.resize(PHOTO_SIZE).save(folder / str(number % 2) / f"{number:08d}.jpg", quality=90)


def usual_loop(folder: Path, args: argparse.Namespace) -> tuple[torch.Tensor, float]:
    device, (_, name) = resolve_device(args.device), resolve(args.model)
    parts = [name] if name.startswith(("hf-hub:", "local-dir:")) else name.split(":")
    model, preprocess = open_clip.create_model_from_pretrained(*parts, device=device)
    model.eval()
    start = time.perf_counter()
    loader = DataLoader(ImageFolder(folder, preprocess), args.batch_size, num_workers=args.workers)
    with torch.no_grad():
        rows = torch.cat([model.encode_image(pixels.to(device)).cpu() for pixels, _ in loader])
    return rows, time.perf_counter() - start


def measure(args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "images")
        write_photos(folder, args.images)
        expected, usual_seconds = usual_loop(folder, args)
        encoder = load_encoder(args.model)
        start = time.perf_counter()
        store = pairmine.embed(folder, Path(scratch, "store"), model=encoder, device=args.device)
        seconds = time.perf_counter() - start
        cosines = torch.cosine_similarity(store.vectors.unit(), expected)
    return vars(args) | {
        "model": encoder.record["model"],
        "device": str(resolve_device(args.device)),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "precision": store.precision,
        "usual_images_per_second": args.images / usual_seconds,
        "pairmine_images_per_second": args.images / seconds,
        "speedup": usual_seconds / seconds,
        "lowest_cosine": float(cosines.min()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=512)
    parser.add_argument("--model", default="clip", help="any open_clip model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, default=64, help="of the usual loop")
    parser.add_argument("--workers", type=int, default=2, help="of the usual loop")
    print(json.dumps(measure(parser.parse_args()), indent=1))


if __name__ == "__main__":
    main()
