"""The paper's experiments, for any data set with attribute columns. Each returns a `Table`."""

from pairmine.eval.experiments.accuracy import (
    ablations,
    class_ratios,
    encoders,
    seeds,
    threshold_grid,
)
from pairmine.eval.experiments.geometry import conflict_position, cosine_by_change, separation
from pairmine.eval.experiments.published import paper_table
from pairmine.eval.experiments.sharing import shared_attributes
from pairmine.eval.experiments.study import Study

# Those that need nothing but one study. `encoders` takes several.
EXPERIMENTS = {
    experiment.__name__: experiment
    for experiment in (
        shared_attributes,
        cosine_by_change,
        seeds,
        ablations,
        threshold_grid,
        class_ratios,
        separation,
        conflict_position,
    )
}
__all__ = [
    "EXPERIMENTS",
    "Study",
    "ablations",
    "class_ratios",
    "conflict_position",
    "cosine_by_change",
    "encoders",
    "paper_table",
    "seeds",
    "separation",
    "shared_attributes",
    "threshold_grid",
]
