"""The names that splits go by, in columns and in paths."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from pairmine.store.values import spelling

USUAL_NAMES = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **{name: name for name in ("eval", "holdout", "heldout")},
}
HUB_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}")
SHARD_NUMBER = re.compile(r"[-_. ]\d.*")


def usual_name(split: Any) -> str:
    return USUAL_NAMES.get(key := spelling(split), key)


def usual_names(splits: Sequence[Any]) -> list[str | None]:
    """The split that each of a column's distinct values stands for. A blank stands for none."""
    names = [usual_name(split) if split == split else "" for split in splits]
    is_dev = [spelling(split) == "dev" for split in splits]
    if names.count("val") > sum(is_dev):  # a set that has both means two splits
        names = ["dev" if dev else name for name, dev in zip(names, is_dev, strict=True)]
    return [name or None for name in names]


def matching(name: Any, splits: Sequence[Any]) -> list[int]:
    """The places of the splits that `name` asks for. "test" also finds a lone `test_ood`."""
    names = usual_names(splits)
    for wanted in (spelling(name), usual_name(name)):
        if wanted in names:
            return [place for place, each in enumerate(names) if each == wanted]
    near = [place for place, each in enumerate(names) if split_in(each or "") == usual_name(name)]
    return near if len(near) == 1 else []


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def split_in(name: str) -> str | None:
    """The usual split that a name such as `X_test.npy` or `val2017` holds, if any."""
    named = {USUAL_NAMES[word] for word in words_of(name) if word in USUAL_NAMES}
    return "+".join(sorted(named)) or None  # train_val is neither train nor val


def splits_of(paths: Sequence[PurePath]) -> list[str | None]:
    """The split that each path names. They are judged together, since `test_id` and `test_ood` are
    two splits, while `test_cats` and `test_dogs` are one if there is a `train_cats` too.
    """
    names = [_naming_part(path) for path in paths]
    usual = {name: split_in(name) for name in set(names)}
    words = {name: words_of(SHARD_NUMBER.sub("", name).partition(".")[0]) for name in usual}
    common = {word for name in usual if usual[name] == "train" for word in words[name]}
    kinds: dict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for name, split in usual.items():
        own = [word for word in words[name] if word in USUAL_NAMES or word not in common]
        kinds[split][name] = [USUAL_NAMES.get(word, word) for word in own]

    def split_of(name: str) -> str | None:
        split = usual[name]
        if (hub := HUB_SHARD.match(name)) and any(usual.values()):
            return USUAL_NAMES.get(hub[1].casefold(), hub[1])
        if split in (None, "train") or len({*map(tuple, kinds[split].values())}) == 1:
            return split
        return "_".join(kinds[split][name]) or split

    found = {name: split_of(name) for name in usual}
    return [found[name] for name in names]


def _naming_part(path: PurePath) -> str:
    """The last part that names a split. A folder such as `label=train` names a value instead."""
    parts = [part for part in reversed(path.parts) if "=" not in part]
    return next(filter(split_in, parts), path.name if HUB_SHARD.match(path.name) else "")
