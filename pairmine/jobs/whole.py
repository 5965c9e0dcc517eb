"""The whole job: mine, fit, score and report."""

import json
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.resources import as_file, files
from typing import Any

import numpy as np

from pairmine.encode import Embedded
from pairmine.encode.inputs import RecordedEncoder, as_embeddings
from pairmine.encode.layouts import holds_images
from pairmine.errors import PairmineError
from pairmine.eval import Report, evaluate
from pairmine.files.paths import Location, PathLike, is_within, locate
from pairmine.manifests import write_manifest
from pairmine.mining import Pairs, mine_pairs
from pairmine.mining.request import training_rows
from pairmine.outputs import claimed, staged
from pairmine.projection import Debiaser
from pairmine.projection.problem import MINING_OPTIONS
from pairmine.projection.validation import overlap, validation_rows
from pairmine.report import PAGE_FILE, Page
from pairmine.store import Store
from pairmine.store.groups import attribute_columns
from pairmine.store.sorting import group_by

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, repr=False)
class Run:
    """The results. A notebook shows them as `page`, which is built when it is first needed."""

    pairs: Pairs
    model: Debiaser
    report: Report
    page: Page
    output: Location | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"pairs": self.pairs.info, "fit": self.model.info_, "scores": self.report.to_dict()}

    def __repr__(self) -> str:
        info = self.model.info_
        notes = [note for note in info["notes"] if note not in self.pairs.info["notes"]]
        parts = [str(self.pairs), "\n".join(info["explanation"] + notes), str(self.report)]
        if self.output is not None:
            parts.append(f"Open {self.output / PAGE_FILE} to see the pairs and the plots.")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return self.page._repr_html_()


def run(
    data: Any,
    output: PathLike | None = None,
    *,
    groups: Any = None,
    split: str | None = None,
    test_split: str | None = None,
    val: Any = None,
    val_groups: Any = None,
    embeddings: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Mine and fit on the training rows, and score the test rows by `groups`.

    Without a split column, a fifth of each class is held out for scoring. `output` receives
    `pairs/`, `model/`, `scores.json`, and `report.html` with its two tables of suspect rows.
    `options` are those of `Debiaser`, `open` and `embed`, and `val` and `val_groups` those of
    `Debiaser.fit`.

    Images are encoded first. Their store is kept at `embeddings`, by default beside `output` as
    OUTPUT.embeddings, and is reused by the next run whatever becomes of this one.
    """
    with nullcontext() if output is None else claimed(output, "run", overwrite):
        fitting = {name: options.pop(name) for name in Debiaser().get_params() if name in options}
        model = Debiaser(random_state=seed, **fitting)
        keep_at = _embeddings_path(embeddings, output)
        whole = as_embeddings(
            data, keep_at=keep_at, device=model.device, overwrite=overwrite, **options
        )
        train, test, notes = _train_and_test(whole, split, test_split, seed)
        if groups is None and isinstance(whole, Embedded):
            groups = whole.groups
        if holds_images(val):
            encoder = RecordedEncoder(whole.encoder)
            val = as_embeddings(val, encoder=encoder, default_split="val", device=model.device)
        # Mistakes that would spoil the scoring should cost no training time.
        attributes = attribute_columns(groups, whole, test)
        test.labels_among(train.classes)

        pairs = mine_pairs(
            train, seed=seed, **{name: getattr(model, name) for name in MINING_OPTIONS}
        )
        val = None if val is None else validation_rows(val, whole)
        if val is not None and overlap(val, test):
            raise PairmineError(
                "The validation and test rows overlap. Check --val and --test-split."
            )
        model.fit(train, pairs=pairs, val=val, val_groups=val_groups)
        report = evaluate(model, test, groups=attributes)
        report.notes.extend(notes)
        page = Page(train, pairs, model, report)
        if output is not None:
            with staged(output, "run", overwrite) as folder:
                pairs.save(folder / "pairs")
                model.save(folder / "model")
                scores = json.dumps(report.to_dict(), indent=1, default=str)
                (folder / "scores.json").write_text(scores, encoding="utf-8")
                page.write_into(folder)
                write_manifest(folder, "run", {"train_rows": len(train), "test_rows": len(test)})
        return Run(pairs, model, report, page, None if output is None else locate(output))


def demo(output: PathLike | None = None, *, overwrite: bool = False) -> Run:
    """`run` on the shipped sample: CLIP embeddings of shoes whose background follows the label."""
    with as_file(files("pairmine") / "sample" / "shoes.parquet") as sample:
        return run(sample, output, groups="background", overwrite=overwrite)


def _embeddings_path(embeddings: PathLike | None, output: PathLike | None) -> PathLike | None:
    if output is None:
        return embeddings
    folder = locate(output).resolve()
    if embeddings is not None and is_within(locate(embeddings), folder):
        raise PairmineError("The output is replaced whole, so --embeddings must lie outside it.")
    return embeddings or f"{folder}.embeddings"


def _train_and_test(
    whole: Store, split: str | None, test_split: str | None, seed: int
) -> tuple[Store, Store, list[str]]:
    train = training_rows(whole, split)
    if test_split is None and len(train) == int((whole.labels >= 0).sum()):
        rng, held = np.random.default_rng(seed), np.zeros(len(train), bool)
        for _, rows in group_by(train.labels):
            held[rng.choice(rows, round(HELD_OUT_SHARE * len(rows)), replace=False)] = True
        if not held.any():
            raise PairmineError("There are too few rows to hold any out. Use fit instead of run.")
        note = f"There was no test split, so {held.sum():,} random rows were held out for scoring."
        return train.select(~held), train.select(held), [note]
    try:
        test = whole.split(test_split or "test").labelled()
    except PairmineError as error:
        raise PairmineError(str(error).replace("--split", "--test-split")) from error
    if overlap(test, train):
        raise PairmineError("The training and test rows overlap. Check --split and --test-split.")
    return train, test, []
