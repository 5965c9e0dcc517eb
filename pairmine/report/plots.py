"""The page's two figures, as PNG.

No text of the user's is drawn: legends are part of the page. So matplotlib never reads a label as
mathematics, and never lacks its glyphs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pairmine.report.geometry import Cosines, Plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = {"blue": "#0072b2", "orange": "#e69f00", "red": "#c4431a", "ink": "#1c2430"}
VIEWS = ("Before W", "After W")
BINS = 70
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
}


class Mark(NamedTuple):
    name: str
    cosine: float
    view: int  # thresholds apply before W and margins after it
    colour: str


def draw_cosines(views: list[Cosines], marks: list[Mark]) -> bytes:
    everything = [values for view in views for values in vars(view).values()]
    edges = np.histogram_bin_edges(np.concatenate(everything, dtype=float), BINS)
    png = BytesIO()
    with _panels(png, len(views), height=2.9) as panels:
        for number, (axes, view) in enumerate(zip(panels, views, strict=True)):
            curves = ((view.cross, "orange"), (view.same, "blue"), (view.push, "red"))
            for values, colour in curves:
                counts = np.histogram(values, edges)[0]
                heights = counts / max(counts.max(), 1)
                axes.stairs(heights, edges, fill=True, color=COLOURS[colour], alpha=0.25)
                axes.stairs(heights, edges, color=COLOURS[colour])
            for level, mark in enumerate(mark for mark in marks if mark.view == number):
                _draw_mark(axes, mark, 1.07 + 0.11 * level, edges[BINS // 2])
            axes.set(xlabel="cosine", yticks=[], ylim=(0, 1.3))
            axes.spines["left"].set_visible(False)
    return png.getvalue()


def draw_plane(plane: Plane, ringed: np.ndarray) -> bytes:
    colours = np.where(plane.in_second, COLOURS["orange"], COLOURS["blue"])
    png = BytesIO()
    with _panels(png, len(plane.views), height=3.7) as panels:
        for axes, points in zip(panels, plane.views, strict=True):
            x, y = points.T
            axes.scatter(x[~ringed], y[~ringed], 9, colours[~ringed], alpha=0.5, linewidths=0)
            axes.scatter(x[ringed], y[ringed], 18, colours[ringed], ec=COLOURS["ink"], lw=0.7)
            axes.set_xlabel("class direction")
        has_map = len(panels) > 1
        panels[0].set_ylabel("shortcut direction" if has_map else "main variation within a class")
    return png.getvalue()


def _draw_mark(axes: "Axes", mark: Mark, height: float, middle: float) -> None:
    colour, leftward = COLOURS[mark.colour], mark.cosine > middle
    axes.vlines(mark.cosine, 0, height + 0.07, colors=colour, linestyles="dashed", linewidth=1)
    axes.annotate(
        f"{mark.name} {mark.cosine:.3f}",
        (mark.cosine, height),
        (-4 if leftward else 4, 0),
        textcoords="offset points",
        ha="right" if leftward else "left",
        color=colour,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
    )


@contextmanager
def _panels(png: BytesIO, count: int, height: float) -> Iterator[list["Axes"]]:
    """A panel for each view. The user's own matplotlib settings and figures are left alone."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", STYLE]):
        figure = Figure((10, height), dpi=160, layout="constrained")
        panels = list(figure.subplots(1, count, sharex=True, sharey=True, squeeze=False)[0])
        if count > 1:
            for axes, title in zip(panels, VIEWS, strict=True):
                axes.set_title(title)
        yield panels
        figure.savefig(png, format="png", metadata={"Software": None})
