"""Do the closest cross-class pairs share a shortcut?"""

from typing import Any

import numpy as np

from pairmine.eval.baselines.ours import Mined
from pairmine.eval.baselines.table import Spread, Table
from pairmine.eval.experiments.study import Study
from pairmine.mining.sampling import cross_pairs
from pairmine.projection.groupby import joint_groups

# The second is about what the paper selects on UrbanCars.
SHARES = (0.00001, 0.00006, 0.001, 0.01, 0.1)
MOST_PAIRS = 5_000_000


def shared_attributes(study: Study) -> Table:
    """How often pairs agree on each attribute: all cross-class pairs, then ever closer ones."""
    train, total = study.train, cross_pairs(study.train.y)
    wanted = {max(1, round(share * total)) for share in SHARES}
    counts = sorted({min(count, MOST_PAIRS) for count in wanted}, reverse=True)
    push = Mined.of(train.store, 0, push_pairs=counts[0]).push
    codes = {name: codes for name, (_, codes) in train.attributes.items()}
    if len(codes) > 1:
        known = np.all([each >= 0 for each in codes.values()], axis=0)
        codes["all attributes"] = np.where(known, joint_groups(codes.values()), -1)

    shares = {name: Spread.of([_agreeing(train.y, each) / total]) for name, each in codes.items()}
    rows: list[dict[str, Any]] = [
        {"cross-class pairs": f"all {total:,}", "from cosine": None, **shares}
    ]
    for count in counts:
        pairs = push.closest(count)
        shares = {
            name: Spread.of([np.mean((each[pairs.i] == each[pairs.j]) & (each[pairs.i] >= 0))])
            for name, each in codes.items()
        }
        lowest = float(pairs.cosine.min())
        rows.append({"cross-class pairs": f"closest {count:,}", "from cosine": lowest, **shares})
    notes = [f"At most {MOST_PAIRS:,} pairs were mined."] * (max(wanted) > MOST_PAIRS)
    return Table("Training pairs that share an attribute, %", rows, notes)


def _agreeing(labels: np.ndarray, codes: np.ndarray) -> int:
    """The cross-class pairs with one value, counted without listing them."""
    return sum(cross_pairs(labels[codes == value]) for value in np.unique(codes[codes >= 0]))
