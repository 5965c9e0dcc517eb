"""Class prompts, and their embeddings."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize

from pairmine.encode.encoder import Encoder, loading
from pairmine.errors import PairmineError, listing
from pairmine.runtime.files.paths import PathLike
from pairmine.runtime.machine import spans
from pairmine.store.columns import require_column
from pairmine.store.tables import open_text, read_table, reading

# A file, each class's prompt or prompts, or templates in which {} stands for the class.
Prompts = PathLike | Mapping[Any, str | Sequence[str]] | Sequence[str]
PROMPTS_AT_ONCE = 256


def class_prompts(prompts: Prompts, classes: Sequence[Any]) -> dict[str, list[str]]:
    """Each class's prompts, in the order of `classes`."""
    names = [str(label) for label in classes]
    given = _read(Path(prompts)) if isinstance(prompts, str | Path) else prompts
    if not isinstance(given, Mapping):
        if not is_texts(given) or not all("{}" in template for template in given):
            raise PairmineError(
                "Each template must have {} where the class goes, as in: a photo of a {}. "
                'For a prompt of its own for each class, use JSON: {"cat": "a photo of a cat"}.'
            )
        given = {name: [template.replace("{}", name) for template in given] for name in names}
    texts = {str(key): [text] if isinstance(text, str) else text for key, text in given.items()}
    if set(texts) != set(names):
        raise PairmineError(
            f"The prompts must cover the model's classes and no others. Missing: "
            f"{listing(name for name in names if name not in texts)}; unknown: "
            f"{listing(name for name in texts if name not in names)}."
        )
    if blank := [name for name in names if not is_texts(texts[name])]:
        raise PairmineError(f"Give the classes {listing(blank)} a text, or a list of texts.")
    return {name: list(texts[name]) for name in names}


def embed_prompts(encoder: Encoder, prompts: Mapping[str, list[str]]) -> torch.Tensor:
    """One unit row for each class: the direction of the mean of its unit prompts."""
    rows = embed_texts(encoder, [text for group in prompts.values() for text in group])
    return mean_directions(rows.split([len(group) for group in prompts.values()]))


def embed_texts(encoder: Encoder, texts: list[str]) -> torch.Tensor:
    """One row for each text, at the length that the encoder gives it."""
    if encoder.towers.text is None:
        raise PairmineError(
            f"The encoder ({encoder.record['model']}) cannot embed text. Leave out --prompts, or "
            "embed the images with CLIP or SigLIP."
        )
    with loading(f"the tokenizer of {encoder.record['model']}"), torch.no_grad():
        parts = [encoder.towers.text(texts[span]) for span in spans(len(texts), PROMPTS_AT_ONCE)]
    return torch.cat(parts)


def mean_directions(groups: Sequence[torch.Tensor]) -> torch.Tensor:
    return normalize(torch.stack([normalize(group).mean(dim=0) for group in groups]))


def is_texts(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return is_list and all(isinstance(text, str) and text.strip() for text in value)


def _read(path: Path) -> Any:
    if path.suffix.lower() in (".json", ".txt"):
        with reading(path), open_text(path) as file:
            if path.suffix.lower() == ".json":
                return json.load(file)
            return [line.strip() for line in file if line.strip()]
    table, prompts = read_table(path), dict[Any, list[str]]()
    labels, texts = (table[require_column(table.column_names, n)] for n in ("label", "prompt"))
    for label, text in zip(labels.to_pylist(), texts.to_pylist(), strict=True):
        prompts.setdefault(label, []).append(text)
    return prompts
