"""Reads texts and their labels from plain text, CSV, TSV and JSON Lines."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from neuro.errors import InputError, suggestion
from neuro.experiment.data import delimited
from neuro.experiment.schema import Data
from neuro.files.text import open_text

SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".raw", ".md")
_PLAIN = (".txt", ".raw", ".md")
_TEXT_NAMES = (("sentence1", "sentence2"), ("sentence",), ("text",), ("review",))
LABEL_NAMES = ("label", "labels", "target", "class", "sentiment")
_LINES_ABOVE_HEADER = 30

Lines = Iterator[tuple[int, str]]


class Example(NamedTuple):
    line: int
    texts: tuple[str, ...]
    label: str | None


Reader = Callable[[Path, Lines, Data], Iterator[Example]]


@dataclass(frozen=True)
class Columns:
    text: list[int]
    label: int | None

    def example(self, path: Path | str, line: int, cells: Sequence[str]) -> Example:
        def cell(column: int, what: str) -> str:
            if column >= len(cells) or not cells[column]:
                raise InputError(
                    f"{path}, line {line}: the {what} is missing. Fill it in, or delete the row."
                )
            return cells[column]

        texts = tuple(cell(column, "text") for column in self.text)
        return Example(line, texts, None if self.label is None else cell(self.label, "label"))


def read(path: Path, spec: Data) -> list[Example]:
    """Up to `spec.limit` examples. The rest of the file is not parsed."""
    with open_text(path) as file:
        lines, reader = _lines_and_reader(path, file, spec)
        examples = list(islice((reader or _one_on_each_line)(path, lines, spec), spec.limit))
    if not examples:
        raise InputError(f"{path} holds no examples. Add one on each line.")
    return examples


def running(path: Path, spec: Data) -> Iterator[str]:
    """Plain text just as it is written, or else each example's on a line."""
    with open_text(path) as file:
        lines, reader = _lines_and_reader(path, file, spec)
        if reader:
            yield from (f"{text}\n" for example in reader(path, lines, spec) for text in example.texts)
        else:
            yield from (line for _, line in lines)


def _lines_and_reader(path: Path, file: TextIO, spec: Data) -> tuple[Lines, Reader | None]:
    """There is no reader for plain text. Excel also saves a table as `.txt`."""
    lines = ((number, line.lstrip("\ufeff")) for number, line in enumerate(file, start=1))
    if (suffix := path.suffix.lower()) not in _PLAIN:
        return lines, _table if suffix in (".csv", ".tsv") else _json_lines
    top = list(islice(lines, _LINES_ABOVE_HEADER))
    is_table = spec.text or spec.label or _find_header(top, "\t", spec)[0] > 1
    return chain(top, lines), _table if is_table else None


def _one_on_each_line(path: Path, lines: Lines, spec: Data) -> Iterator[Example]:
    return (Example(number, (line.strip(),), None) for number, line in lines if line.strip())


def _table(path: Path, lines: Lines, spec: Data) -> Iterator[Example]:
    top = list(islice(lines, _LINES_ABOVE_HEADER))
    filled = [(number, line) for number, line in top if line.strip(" \t\n,;")]
    if not filled:
        return
    delimiters = ",;\t|" if path.suffix.lower() == ".csv" else "\t,;|"
    if spec.text and all(isinstance(column, int) for column in (*spec.text, spec.label or 1)):
        # Columns go by number, so there is no header.
        delimiter = max(
            delimiters, key=lambda d: min(len(delimited.split_line(line, d)) for _, line in filled)
        )
        header_line, header = 0, [""] * len(delimited.split_line(filled[0][1], delimiter))
    else:
        delimiter = max(delimiters, key=lambda d: _find_header(top, d, spec)[0])
        if not (header_line := _find_header(top, delimiter, spec)[1]):
            rows = [
                (delimited.split_line(line, d), d, number) for number, line in filled[:3] for d in delimiters
            ]
            _, delimiter, header_line = max(rows, key=lambda row: len(row[0]))
        header = delimited.split_line(top[header_line - 1][1], delimiter)
    columns = find_columns(f"{path}, line {header_line or filled[0][0]}", header, spec)

    for line, cells in delimited.records(chain(top[header_line:], lines), delimiter, len(header)):
        if len(cells) > len(header):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the table has {len(header)} columns. "
                f"Put quotes round any text that holds a {delimiter!r}."
            )
        if cells and cells != header:
            yield columns.example(path, line, cells)


def _find_header(top: list[tuple[int, str]], delimiter: str, spec: Data) -> tuple[int, int]:
    """How many wanted names the likeliest header has, and its line. Both are 0 if there is none."""
    wanted = {
        *chain(*_TEXT_NAMES),
        *LABEL_NAMES,
        *(_plain_name(str(c)) for c in (*spec.text, spec.label) if c),
    }
    found = [
        (len(wanted & set(map(_plain_name, delimited.split_line(line, delimiter)))), n) for n, line in top
    ]
    return max([(0, 0), *found], key=lambda candidate: candidate[0])


def _plain_name(name: str) -> str:
    return "".join(name.replace("_", " ").casefold().split())


def find_columns(where: str, header: Sequence[str], spec: Data) -> Columns:
    names = [_plain_name(name) for name in header]

    def find(column: str | int) -> int:
        if isinstance(column, int):
            if column > len(names):
                raise InputError(f"{where}: there is no column {column}; the table has {len(names)}.")
            return column - 1
        if names.count(_plain_name(column)) > 1:
            raise InputError(f"{where}: two columns are called {column!r}. Rename one.")
        if _plain_name(column) not in names:
            raise InputError(f"{where}: there is no column {column!r}. {suggestion(column, header)}")
        return names.index(_plain_name(column))

    label = spec.label or next((name for name in LABEL_NAMES if name in names), None)
    label_column = None if label is None else find(label)
    text: Sequence[str | int] = spec.text or next(
        (group for group in _TEXT_NAMES if set(group) <= set(names)), ()
    )
    if not text and label_column is not None and len(names) == 2:
        text = [2 - label_column]
    if not text:
        raise InputError(
            f"{where}: no column is called sentence or text among {[name[:40] for name in header[:8]]}. "
            "Name the column under `text`, or give its number if the file has no header."
        )
    return Columns([find(column) for column in text], label_column)


def _json_lines(path: Path, lines: Lines, spec: Data) -> Iterator[Example]:
    first_form = None
    for number, line in lines:
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "nested too deeply or too long")
            raise InputError(
                f"{where}: broken JSON ({problem}). Put one whole object on each line."
            ) from None
        if not isinstance(record, dict):
            raise InputError(f'{where}: expected one object, such as {{"text": "...", "label": 1}}.')
        cells = [
            "" if value is None or isinstance(value, list | dict) else str(value).strip()
            for value in record.values()
        ]
        example = find_columns(where, list(record), spec).example(path, number, cells)
        form = len(example.texts), example.label is None
        if form != (first_form := first_form or form):
            raise InputError(
                f"{where}: its text and label fields differ from the first line's. Make them the same."
            )
        yield example
