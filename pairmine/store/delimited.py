"""CSV and TSV as people save them, as rows of text under a header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

from pairmine.errors import PairmineError, listing

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 30
NUMBER = re.compile(r"-?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)


def read_rows(file: TextIO) -> Iterator[list[str]]:
    """The column names, then each row's cells without their padding.

    Titles above the header, blank rows and repeats of the header are passed over.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # a cell may hold a whole embedding
    agreement = {delimiter: _agreement(file, delimiter) for delimiter in DELIMITERS}
    delimiter = max(agreement, key=agreement.__getitem__)
    rows = _numbered_rows(file, delimiter)
    titles = agreement[delimiter] > 0
    start, header = next((row for row in rows if not (titles and _is_title(row[1]))), (0, []))
    if not header:
        raise PairmineError("it is empty. Check the path.")
    if all(map(NUMBER.fullmatch, header)) and "." in "".join(header):  # as np.savetxt writes
        rows, header = chain([(start, header)], rows), list(map(str, range(len(header))))
    # pandas leaves its index, the first column, unnamed.
    names = [header[0] or "index", *header[1:]]
    kept = [place for place, name in enumerate(names) if name]
    unnamed = [place for place, name in enumerate(names) if not name]
    yield [names[place] for place in kept]
    line, row = start, header
    for line, row in rows:
        if row == header or (len(header) > 1 and not any(row)):
            continue
        if len(row) <= kept[-1] or any(row[len(names) :]) or any(_cells(row, unnamed)):
            raise PairmineError(
                f"line {line} ({listing((cell[:20] for cell in row), 6)}) does not fit the header "
                f"on line {start} ({listing(header, 6)}). Keep one header that names every column, "
                f"remove notes, and put quotes around cells that hold {delimiter!r}."
            )
        yield _cells(row, kept) if unnamed else row[: len(names)]
    if len(kept) > 1 and row[0].casefold() in ("total", "grand total"):
        raise PairmineError(f"line {line} is a total, not an example. Remove it.")


def _cells(row: list[str], places: Iterable[int]) -> list[str]:
    return [row[place] for place in places if place < len(row)]


def _is_title(row: list[str]) -> bool:
    return not any(row[1:])


def _numbered_rows(file: TextIO, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    file.seek(0)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells) or row == [""]:  # "" is how a lone column saves a missing value
                yield reader.line_num, cells
    except csv.Error as error:
        raise PairmineError(
            f"line {reader.line_num} is not valid CSV ({error}). Check its quotes."
        ) from error


def _agreement(file: TextIO, delimiter: str) -> int:
    """How many of the first rows `delimiter` cuts into as many cells as their header."""
    file.seek(0)
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in islice(filter(any, rows), SAMPLE_ROWS))
    # A few labels with a comma in them do not make a lone column into two.
    if widths.pop(1, 0) > widths.total():
        return 0
    return max(widths.values(), default=0)
