"""`Page`: a run as one self-contained HTML file, with its suspect rows as Parquet."""

import html
from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairmine.eval import Report
from pairmine.eval.report import MOST_GROUPS_SHOWN
from pairmine.mining import Pairs
from pairmine.mining.edges import Edges
from pairmine.projection.debiaser import Debiaser
from pairmine.projection.label_errors import near_identical
from pairmine.report import geometry, plots, suspects
from pairmine.report.cards import make_cards
from pairmine.report.confusions import most_confused
from pairmine.report.plots import Mark
from pairmine.report.suspects import Ranking
from pairmine.store import Store

PAGE_FILE = "report.html"
CONFLICTS_FILE = "likely_conflicts.parquet"
LABEL_ERRORS_FILE = "likely_label_errors.parquet"
MOST_PAIRS_READ = 1_000_000
ROWS_SHOWN = 16
TWINS_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False)
class Page:
    """Nothing is computed until it is asked for. `pairs` and `model` come from the rows `train`."""

    train: Store
    pairs: Pairs
    model: Debiaser
    report: Report

    @property
    def conflicts(self) -> pa.Table:
        """The training rows likely to conflict with the shortcut, the likeliest first."""
        return suspects.conflicts_table(self._conflicting, self.train)

    @property
    def label_errors(self) -> pa.Table:
        """The training rows whose labels are likely wrong."""
        return suspects.label_errors_table(self._twins, self._mislabelled, self.train)

    @cached_property
    def html(self) -> str:
        from jinja2 import Environment, PackageLoader, StrictUndefined

        templates = Environment(
            loader=PackageLoader("pairmine.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["base64"] = lambda content: b64encode(content).decode()
        return templates.get_template("page.html").render(self._contents())

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="pairmine report" srcdoc="{html.escape(self.html)}" '
            'style="width:100%;height:800px;border:0;resize:vertical"></iframe>'
        )

    def write_into(self, folder: Path) -> None:
        (folder / PAGE_FILE).write_text(self.html, encoding="utf-8")
        pq.write_table(self.conflicts, folder / CONFLICTS_FILE)
        pq.write_table(self.label_errors, folder / LABEL_ERRORS_FILE)

    @cached_property
    def _mined(self) -> Edges:
        return self.pairs.edges(self.train)[0]

    @cached_property
    def _twins(self) -> Edges:
        # The linear method looks at no pairs, so `label_errors_` would not do.
        twins = near_identical(self._mined, self.train)
        return twins[np.argsort(-twins.cosine, kind="stable")]

    @cached_property
    def _push(self) -> Edges:
        """Twins are left out, since two copies of an image say nothing about a shortcut."""
        apart = self._mined.cosine < self._twins.cosine.min(initial=np.inf)
        return self._mined[apart].closest(MOST_PAIRS_READ)

    @cached_property
    def _conflicting(self) -> Ranking:
        ranking = suspects.by_chance(self.model.conflicts_, "conflicting", self.train)
        return ranking or suspects.by_mined_pairs(self._push)

    @cached_property
    def _mislabelled(self) -> Ranking:
        return suspects.by_chance(self.model.conflicts_, "mislabelled", self.train)

    def _contents(self) -> dict[str, Any]:
        train, projection = self.train, self.model.projection_
        confusions, class_pairs = most_confused(self._push, train)
        conflicting = self._conflicting.leaders(train.labels, ROWS_SHOWN)
        mislabelled = self._mislabelled.leaders(train.labels, ROWS_SHOWN)
        twins = self._twins[:TWINS_SHOWN]
        paired = Edges.join([twins, *(confusion.examples for confusion in confusions)])
        shown = np.concatenate([paired.i, paired.j, conflicting.places, mislabelled.places])
        cards, notes = make_cards(train, shown, self.report.model.worst_by_attribute)
        if len(self._mined) - len(self._twins) > len(self._push):
            notes.append(
                f"Examples, counts by class and ranks by mined pairs use only the closest "
                f"{len(self._push):,} pairs."
            )
        spread = geometry.cosine_spread(train, self._mined, projection)
        plane = geometry.class_plane(
            train, confusions[0].classes if confusions else (0, 1), projection
        )
        # Groups with no rows become NaN, and sort last.
        accuracies = np.array([group.accuracy for group in self.report.model.groups], float)
        return {
            "mining": self.pairs.info,
            "recall": self.pairs.recall,
            "fit": self.model.info_,
            "report": self.report,
            "classes": train.classes,
            "has_map": projection.W is not None,
            "confusions": confusions,
            "class_pairs": class_pairs,
            "conflicting": (conflicting, len(self._conflicting)),
            "mislabelled": (mislabelled, len(self._mislabelled)),
            "twins": (twins, len(self._twins)),
            "cards": cards,
            "spread": spread,
            "spread_png": plots.draw_cosines(spread.views, self._marks()),
            "plane": plane,
            "plane_png": plots.draw_plane(plane, np.isin(plane.places, self._conflicting.places)),
            "page_notes": notes,
            "colours": plots.COLOURS,
            "worst_groups": np.argsort(accuracies, kind="stable")[:MOST_GROUPS_SHOWN],
            "conflicts_file": CONFLICTS_FILE,
            "label_errors_file": LABEL_ERRORS_FILE,
        }

    def _marks(self) -> list[Mark]:
        mining, chosen = self.pairs.info, self.model.info_["chosen"]
        threshold = mining["selection"]["push_above"]
        marks = [
            Mark("push from", mining["lowest_cosine"], 0, "red")
            if threshold is None
            else Mark("push above", threshold, 0, "red"),
            Mark("pull below", mining["pull_below"], 0, "blue"),
            Mark("push to", chosen.get("push_to"), 1, "red"),
            Mark("pull to", chosen.get("pull_to"), 1, "blue"),
        ]
        return [mark for mark in marks if mark.cosine is not None]
