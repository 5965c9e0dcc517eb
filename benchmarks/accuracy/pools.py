"""Encode public data sets into pools: embeddings beside their real attributes.

    python -m benchmarks.accuracy.pools waterbirds waterbirds_v1.0/ POOLS --encoders resnet dino

docs/method.md says where each data set comes from. Their licences allow research at most, so no
pool is shipped.
"""

import argparse
import csv
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.encoders import encode
from benchmarks.make_data import save

FACES = 14_000
RARE_FACES = 1200
PRODUCTS = ("apparel", "camera_photo", "toys_games", "health_personal_care", "magazines", "baby")
NEGATION = re.compile(r"\b(no|not|never|nobody|nothing|none)\b|n't", re.IGNORECASE)
# Six of CIFAR-100's twenty superclasses. Their members are sub-types, which are no shortcuts.
KINDS = {
    "carnivore": ("bear", "leopard", "lion", "tiger", "wolf"),
    "herbivore": ("camel", "cattle", "chimpanzee", "elephant", "kangaroo"),
    "container": ("bottle", "bowl", "can", "cup", "plate"),
    "device": ("clock", "keyboard", "lamp", "telephone", "television"),
    "insect": ("bee", "beetle", "butterfly", "caterpillar", "cockroach"),
    "invertebrate": ("crab", "lobster", "snail", "spider", "worm"),
}


def waterbirds(folder: Path) -> list[dict]:
    with (folder / "metadata.csv").open(encoding="utf-8") as file:
        return [
            {
                "item": folder / row["img_filename"],
                "label": ("landbird", "waterbird")[int(row["y"])],
                "place": ("land", "water")[int(row["place"])],
                "split": ("train", "val", "test")[int(row["split"])],
            }
            for row in csv.DictReader(file)
        ]


def celeba(folder: Path) -> list[dict]:
    """`folder` holds list_attr_celeba.txt and, at any depth, pictures named PERSON_IMAGE.jpg."""
    _, names, *lines = (folder / "list_attr_celeba.txt").read_text(encoding="utf-8").splitlines()
    signs = {line.split()[0]: line.split()[1:] for line in lines}
    rows = []
    for path in np.random.default_rng(0).permutation(sorted(folder.rglob("*.jpg"))):
        person, image = path.name.split("_")
        marks = zip(names.lower().split(), signs[image], strict=True)
        rows.append({"item": path, "family": person} | {name: s == "1" for name, s in marks})
    # Blond men, and women with glasses or hats, would otherwise be too few to score.
    rare = [
        [r for r in rows[FACES:] if r[name] and r["male"] == male][: RARE_FACES // 3]
        for name, male in (("blond_hair", True), ("eyeglasses", False), ("wearing_hat", False))
    ]
    chosen = {r["item"]: r for part in (rows[: FACES - RARE_FACES], *rare) for r in part}
    return [row | {"backdrop": _backdrop(row["item"])} for row in chosen.values()]


def pacs(folder: Path) -> list[dict]:
    paths = sorted(folder.glob("*/*/*.*"))
    return [{"item": p, "subject": p.parent.name, "style": p.parent.parent.name} for p in paths]


def cifar(folder: Path) -> list[dict]:
    """`folder` holds SPLIT/CLASS/NAME.png."""
    return [
        {"item": path, "kind": kind, "member": member, "backdrop": _backdrop(path)}
        for kind, members in KINDS.items()
        for member in members
        for path in sorted(folder.glob(f"train/{member}/*.png"))
    ]


def reviews(folder: Path) -> list[dict]:
    """`folder` holds PRODUCT.t4.train and so on, with a text and its sign on each line."""
    rows = {}
    for product in PRODUCTS:
        for path in sorted(folder.glob(f"{product}.t4.*")):
            for line in path.read_text(encoding="utf-8").splitlines():
                text, _, sign = line.rpartition("\t")
                sentiment = "positive" if int(sign) > 0 else "negative"
                rows[text] = {"sentiment": sentiment, "product": product, "words": text.count(" ")}
    return [{"item": text} | row for text, row in rows.items()]


def nli(folder: Path) -> list[dict]:
    """The hypotheses of mnli.jsonl and snli.jsonl."""
    return [
        {
            "item": row["hypothesis"],
            "family": row["premise"],
            "corpus": corpus,
            "contradiction": row["label"] == "contradiction",
            "negation": bool(NEGATION.search(row["hypothesis"])),
        }
        for corpus in ("mnli", "snli")
        for row in map(json.loads, (folder / f"{corpus}.jsonl").read_bytes().splitlines())
    ]


def _backdrop(path: Path) -> float:
    """How bright the picture's top corners are: an attribute that varies continuously."""
    grey = np.asarray(Image.open(path).convert("L").resize((8, 8)))
    return float(grey[:2, [0, -1]].mean())


SOURCES = {read.__name__: read for read in (waterbirds, celeba, pacs, cifar, reviews, nli)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", choices=SOURCES)
    parser.add_argument("folder", type=Path, help="the data set as it is published")
    parser.add_argument("pools", type=Path, help="the folder to write SOURCE_ENCODER.parquet in")
    parser.add_argument("--encoders", nargs="+", required=True)
    args = parser.parse_args()
    rows = SOURCES[args.source](args.folder)
    items = [row.pop("item") for row in rows]
    args.pools.mkdir(parents=True, exist_ok=True)
    for encoder in args.encoders:
        opened = (Image.open(item) if isinstance(item, Path) else item for item in items)
        file = args.pools / f"{args.source}_{encoder}.parquet"
        save(pa.Table.from_pylist(rows), encode(opened, encoder), file)


if __name__ == "__main__":
    main()
