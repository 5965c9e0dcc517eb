"""The names that splits go by, in columns and in paths."""

import re
from pathlib import PurePath

USUAL_NAMES = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **{name: name for name in ("eval", "holdout", "heldout")},
}


def usual_name(split: str) -> str:
    return USUAL_NAMES.get(split.casefold(), split.casefold())


def split_in(path: PurePath) -> str | None:
    """The split that a path such as `X_test.npy` or `train/part-0.parquet` names, if any."""
    for part in reversed(path.parts):
        words = map(str.casefold, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part))
        if named := {USUAL_NAMES[word] for word in words if word in USUAL_NAMES}:
            return "+".join(sorted(named))  # train_val is neither train nor val
    return None
