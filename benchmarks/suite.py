"""The accuracy tasks. Each is cut from a pool of embeddings that `make_data` encodes once.

The held-out third was set aside before the default method was designed.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pairmine
from benchmarks.composites import ITEMS, Recipe

BACKGROUND, COLOUR, BOTH = ("background",), ("colour",), ("background", "object")
POOLS = {
    "demo": ("clip", Recipe(("sandal", "sneaker"), BACKGROUND, 1200, 150, seed=1)),
    "clip_background": (
        "clip",
        Recipe(("t-shirt", "pullover", "dress", "shirt"), BACKGROUND, 900, 120, seed=2),
    ),
    "clip_colour": ("clip", Recipe(ITEMS, COLOUR, 300, 15, seed=3)),
    "dino_background": (
        "dino",
        Recipe(("coat", "t-shirt", "boot", "sandal"), BACKGROUND, 900, 120, seed=4),
    ),
    "dino_colour": (
        "dino",
        Recipe(("pullover", "dress", "coat", "shirt", "t-shirt"), COLOUR, 400, 40, seed=5),
    ),
    "clip_two": ("clip", Recipe(("t-shirt", "coat"), BOTH, 1100, 70, seed=6)),
    "dino_two": ("dino", Recipe(("dress", "pullover"), BOTH, 1100, 70, seed=7)),
    "siglip_background": ("siglip", Recipe(("pullover", "coat"), BACKGROUND, 450, 70, seed=8)),
    "text_frame": ("minilm", Recipe(("act", "artifact"), ("frame",), 1200, 200, seed=9)),
}
NOT_ATTRIBUTES = ("id", "label", "split")


@dataclass(frozen=True)
class Task:
    pool: str  # "fashion" is Fashion-MNIST itself, which has no planted shortcut
    classes: tuple[str, ...] = ()  # all, if empty
    conflicting: float = 0.05
    minority: float = 0.5  # of two classes, the second's share of the training rows


DEVELOPMENT = {
    "clip_shoes": Task("demo"),
    "clip_shoes_1%": Task("demo", conflicting=0.01),
    "clip_shoes_90:10": Task("demo", minority=0.1),
    "clip_tops_2%": Task("clip_background", ("t-shirt", "pullover"), conflicting=0.02),
    "clip_dresses_70:30": Task("clip_background", ("dress", "shirt"), minority=0.3),
    "clip_colour_10": Task("clip_colour"),
    "clip_colour_3": Task("clip_colour", ("t-shirt", "pullover", "shirt")),
    "clip_two": Task("clip_two"),
    "dino_tops": Task("dino_background", ("coat", "t-shirt")),
    "dino_shoes_0.5%": Task("dino_background", ("boot", "sandal"), conflicting=0.005),
    "dino_colour_5": Task("dino_colour"),
    "dino_background_4": Task("dino_background"),
    "none_10": Task("fashion"),
    "none_shirts": Task("fashion", ("t-shirt", "shirt")),
    "none_shoes_70:30": Task("fashion", ("sneaker", "boot"), minority=0.3),
}
HELD_OUT = {
    "clip_background_4": Task("clip_background"),
    "clip_tops_1%": Task("clip_background", ("pullover", "dress"), conflicting=0.01),
    "clip_colour_5": Task("clip_colour", ("dress", "coat", "sandal", "sneaker", "boot")),
    "dino_two": Task("dino_two"),
    "siglip_tops": Task("siglip_background"),
    "text": Task("text_frame"),
    "none_coats_90:10": Task("fashion", ("pullover", "coat"), minority=0.1),
    "none_4": Task("fashion", ("dress", "coat", "bag", "sandal")),
}


def attributes(store: pairmine.Store) -> list[str]:
    return [name for name in store.column_names if name not in NOT_ATTRIBUTES]


def load(task: Task, folder: Path) -> tuple[pairmine.Store, pairmine.Store]:
    """The task's training and test rows."""
    pool = pairmine.open(folder / f"{task.pool}.parquet")
    if task.pool == "fashion":
        train, test = pool.select(slice(8000)), pool.select(slice(8000, 18000))
    else:
        train, test = pool.split("train"), pool.split("test")
    classes = task.classes or tuple(train.classes)
    train, test = _only(train, classes), _only(test, classes)
    if "colour" in pool.column_names:
        # Keep the colours of these classes alone, which leaves fewer rows conflicting.
        recipe = POOLS[task.pool][1]
        colours = [recipe.values("colour")[recipe.classes.index(label)] for label in classes]
        train, test = (
            s.select(np.isin(s.column("colour").to_numpy(), colours)) for s in (train, test)
        )
    labels, cell = train.classes[train.labels], cells(train)
    usual = {label: np.bincount(cell[labels == label]).argmax() for label in classes}
    keep = []
    for label in classes:
        aligned = np.flatnonzero((labels == label) & (cell == usual[label]))
        odd = np.flatnonzero((labels == label) & (cell != usual[label]))
        if task.conflicting < 0.05:
            odd = odd[: round(len(aligned) * task.conflicting / (1 - task.conflicting))]
        share = task.minority / (1 - task.minority) if label == classes[-1] else 1
        keep += [rows[: round(share * len(rows))] for rows in (aligned, odd)]
    return train.select(np.sort(np.concatenate(keep))), test


def cells(store: pairmine.Store) -> np.ndarray:
    """A number for each combination of attribute values."""
    values = [store.column(name).to_pylist() for name in attributes(store)]
    keys = [str(cell) for cell in zip(*values, strict=True)] or [""] * len(store)
    return np.unique(keys, return_inverse=True)[1]


def _only(store: pairmine.Store, classes: tuple[str, ...]) -> pairmine.Store:
    return store.select(np.isin(store.classes[store.labels], classes))
