"""The exception that stands for a user's mistake."""

from collections.abc import Iterable
from itertools import islice


class PairmineError(ValueError):
    """Bad input or options. The message names the cause and the remedy."""


class Damaged(PairmineError):
    """A file of pairmine's own is not as it was written."""

    def __init__(self, file: object, cause: object) -> None:
        super().__init__(file, str(cause))

    def __str__(self) -> str:
        file, cause = self.args
        return f"{file} is damaged ({cause}). Restore it from a copy, or write it again."


def listing(values: Iterable[object], most: int = 10) -> str:
    """The first few values, quoted, for use in a message."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most)) or "none"


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    if value not in list(choices):
        raise PairmineError(f"{option} must be one of {listing(choices, 20)}, not {value!r}.")
