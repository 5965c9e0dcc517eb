"""Images with planted shortcuts, composed from Fashion-MNIST items.

Fashion-MNIST is by Zalando Research (MIT licence; Debian's `dataset-fashion-mnist`). The
backgrounds are crops of scikit-learn's two sample photographs (CC BY 2.0, by the Flickr users
danielbuechele and vultilion).
"""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageColor
from sklearn.datasets import load_sample_image

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
ITEMS = (
    "t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
)  # fmt: skip
SHORTCUTS = {
    "background": ("temple", "flower"),
    "object": ("sneaker", "bag"),
    "frame": ("exam", "radio"),  # of text; see glosses.py
    "colour": (
        "red", "lime", "blue", "yellow", "magenta", "cyan", "orange", "white", "purple", "teal",
    ),
}  # fmt: skip
SIDE = 224


@dataclass(frozen=True)
class Recipe:
    """Class k's usual value of each shortcut is the k-th, wrapping round."""

    classes: tuple[str, ...]
    shortcuts: tuple[str, ...]
    train_per_class: int
    test_per_group: int
    conflicting: float = 0.05
    seed: int = 0

    def values(self, shortcut: str) -> tuple[str, ...]:
        return SHORTCUTS[shortcut][: len(self.classes)]


def load_fashion(folder: Path = FASHION_FOLDER) -> tuple[np.ndarray, np.ndarray]:
    """All 70,000 images, training set first, and their class names."""

    def read(kind: str, header: int) -> np.ndarray:
        files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        return np.concatenate(
            [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
        )

    return read("images-idx3", 16).reshape(-1, 28, 28), np.array(ITEMS)[read("labels-idx1", 8)]


def plan(recipe: Recipe, item_names: np.ndarray) -> pa.Table:
    """One row per image. Shortcuts follow the label in `train` and are balanced in `test`."""
    rng = np.random.default_rng(recipe.seed)
    choices = [recipe.values(shortcut) for shortcut in recipe.shortcuts]
    rows = []
    for k, label in enumerate(recipe.classes):
        train = []
        for values in choices:
            shift = np.zeros(recipe.train_per_class, int)
            odd = rng.permutation(len(shift))[: round(recipe.conflicting * len(shift))]
            shift[odd] = rng.integers(1, len(values), len(odd))
            train.append([values[(k + s) % len(values)] for s in shift])
        cells = [("train", *cell) for cell in zip(*train, strict=True)]
        cells += [("test", *cell) for cell in product(*choices)] * recipe.test_per_group
        # Drawn without replacement, so no item is the subject in two splits.
        items = rng.choice(np.flatnonzero(item_names == label), len(cells), replace=False)
        rows += [
            {"id": f"item-{item}", "item": item, "label": label}
            | dict(zip(("split", *recipe.shortcuts), cell, strict=True))
            for item, cell in zip(items, cells, strict=True)
        ]
    return pa.Table.from_pylist(rows).take(rng.permutation(len(rows)))


def render(rows: pa.Table, images: np.ndarray, names: np.ndarray) -> Iterator[Image.Image]:
    """The picture for each row of a plan."""
    photos = {"temple": load_sample_image("china.jpg"), "flower": load_sample_image("flower.jpg")}
    for row in rows.to_pylist():
        rng = np.random.default_rng(row["item"])
        canvas = Image.new("RGB", (SIDE, SIDE))
        if "background" in row:
            photo = photos[row["background"]]
            top, left = rng.integers(0, np.array(photo.shape[:2]) - SIDE)
            canvas = Image.fromarray(photo[top : top + SIDE, left : left + SIDE])
        size = 140 if "background" in row else 196
        left, top = (SIDE - size) // 2 + rng.integers(-12, 13, 2)
        _paste(canvas, images[row["item"]], size, (left, top), row.get("colour", "white"))
        if "object" in row:
            small = images[rng.choice(np.flatnonzero(names == row["object"]))]
            _paste(canvas, small, 56, (SIDE - 58, rng.integers(0, SIDE - 56)), "white")
        yield canvas


def _paste(canvas: Image.Image, item: np.ndarray, size: int, at: Any, colour: str) -> None:
    grey = np.asarray(Image.fromarray(item).resize((size, size), Image.Resampling.BICUBIC))
    tinted = grey[..., None] / 255 * np.array(ImageColor.getrgb(colour))
    mask = Image.fromarray(np.clip(grey * 6.0, 0, 255).astype(np.uint8))
    canvas.paste(Image.fromarray(tinted.astype(np.uint8)), (int(at[0]), int(at[1])), mask)
