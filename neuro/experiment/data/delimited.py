"""Splits CSV and TSV as people really save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')
_LINES_IN_A_CELL = 200


def split_line(line: str, delimiter: str) -> list[str]:
    """The cells of one line by itself, without empty ones at its end."""
    return next(records(iter([(1, line)]), delimiter, width=0))[1]


def records(lines: Iterator[tuple[int, str]], delimiter: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each record, in a table that should be `width` columns wide.

    Spreadsheets put quotes round a cell, which may then hold delimiters and line breaks. Data sets
    such as GLUE never do, and a quote in them is just text. Each record is read the first way if
    that is well formed and fits the table, and the second way if not.
    """
    ahead: deque[tuple[int, str]] = deque()
    while True:
        ahead.extend(islice(lines, _LINES_IN_A_CELL - len(ahead)))
        if not ahead:
            return
        number, line = ahead[0]
        cells, used = _as_quoted(ahead, delimiter, width) or (_as_plain(line, delimiter, width), 1)
        for _ in range(used):
            ahead.popleft()
        yield number, _trimmed(cells)


def _as_quoted(ahead: deque[tuple[int, str]], delimiter: str, width: int) -> tuple[list[str], int] | None:
    if '"' not in ahead[0][1]:
        return None
    reader = csv.reader((line for _, line in ahead), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    spanned = [line for _, line in islice(ahead, reader.line_num) if line.strip()]
    rows_already = (
        delimiter == "\t" and len(spanned) > 1 and all(line.count("\t") == width - 1 for line in spanned)
    )
    fits = width == 0 or len(_trimmed(cells)) <= width <= len(cells)
    return (cells, reader.line_num) if fits and not rows_already else None


def _as_plain(line: str, delimiter: str, width: int) -> list[str]:
    cells = [line.rstrip().rstrip(delimiter)] if width == 1 else line.split(delimiter)
    return [quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
