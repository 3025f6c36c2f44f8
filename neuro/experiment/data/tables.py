"""The one reader of tables, for texts, ratings and images. Rows are streamed, so a limit bounds the work."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice, tee
from pathlib import Path
from typing import Never, TypeVar

from neuro.errors import InputError, suggestion, warn
from neuro.experiment.data import delimited, records, workbooks
from neuro.experiment.data.cells import TableRow, as_cell, column_of, plain_name, usual_width
from neuro.experiment.data.headers import TOP_ROWS, find_start
from neuro.experiment.schema import Data
from neuro.files import text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES, ".parquet")
_SAMPLE_ROWS = 100
_REMEDY = (
    "Save the file as UTF-8, or name its encoding beside the path, as in `encoding: windows-1252` "
    "(data.encoding)."
)

ItemT = TypeVar("ItemT")


@dataclass
class DataTable:
    """A table from a data file, whose `rows` can be iterated once.

    Attributes:
        unit: What the rows' numbers count: "line", "row" or "record".
        header: The columns' names, which are all empty if the table has no header.
        start: The number of the header or of the first row.
        sample: The first rows, whatever the limit, by which columns are recognised.
        class_names: What the numbers stand for, in each column that a data set declares as labels.
        is_typed: Whether the source is Parquet or a data set, whose gaps a user cannot fill in an editor.
    """

    name: str
    unit: str
    header: list[str]
    start: int
    rows: Iterator[TableRow]
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_typed: bool = False
    sample: list[TableRow] = field(init=False)

    def __post_init__(self) -> None:
        self.sample, self.rows = _peek(self.rows, _SAMPLE_ROWS)

    @property
    def has_names(self) -> bool:
        """Whether there is a header, other than the 0, 1, 2 that pandas writes for want of one."""
        return any(name and not name.isdecimal() for name in self.header)

    def place(self, number: int | None = None) -> str:
        """Name a row, or by default the top of the table, for a message: "a.csv, line 3"."""
        return f"{self.name}, {self.unit} {number or self.start}"

    def error(self, problem: str, number: int | None = None) -> InputError:
        """An error about the row with this number, or by default about the top of the table."""
        return InputError(f"{self.place(number)}: {problem}")

    def columns(self, but: Collection[int] = ()) -> list[int]:
        return [column for column in range(len(self.header)) if column not in but]

    def cells(self, column: int) -> list[str]:
        """The non-empty cells of a column in the table's first rows."""
        return column_of(self.sample, column)

    def title(self, column: int) -> str | int:
        """A column's name, or else its number from 1, as an experiment file would give it."""
        return (self.has_names and self.header[column][:40]) or column + 1

    def titles(self, columns: Iterable[int]) -> list[str | int]:
        return [self.title(column) for column in columns]

    def find(self, column: str | int) -> int:
        """The index of a column that is given by its name, in any case, or by its number from 1."""
        if isinstance(column, int):
            if column > len(self.header):
                raise self.error(f"there is no column {column}; the table has {len(self.header)}.")
            return column - 1
        alike = [index for index, name in enumerate(self.header) if plain_name(name) == plain_name(column)]
        if len(alike) > 1:
            raise self.error(f"two columns are called {column!r}. Rename one, or give its number.")
        if not alike:
            remedy = suggestion(column, self.header) if any(self.header) else "Give its number instead."
            raise self.error(f"there is no column {column!r}. {remedy}")
        return alike[0]

    def find_any(self, names: Iterable[str]) -> int | None:
        """The index of the column that has the earliest of these plain names."""
        present = {plain_name(name): name for name in self.header}
        return next((self.find(present[name]) for name in names if name in present), None)


def suffix_of(path: Path) -> str:
    """The ending that tells a file's format, in lower case: `.csv` for `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in text.COMPRESSIONS else path).suffix.lower()


def read_lines(path: Path, spec: Data) -> delimited.Lines:
    """A file's lines, numbered from 1. Byte-order marks that joining files has left are removed."""
    return enumerate((line.lstrip("\ufeff") for line in text.split_lines(read_text(path, spec), path)), 1)


def read(
    path: Path, spec: Data, names: Collection[str], delimiters: Sequence[str] = delimited.DELIMITERS
) -> DataTable:
    """Open a file as a table. `names` are its likely column names, in `plain_name` form."""
    suffix = suffix_of(path)
    if spec.sheet is not None and suffix not in WORKBOOK_SUFFIXES:
        raise InputError(f"sheet applies to a workbook, and {path} is none. Remove it.")
    if suffix == ".parquet":
        return of_records(str(path), "row", *records.of_parquet(path), names=names, is_typed=True)
    if suffix in JSON_SUFFIXES:
        unit, objects, lists = records.of_json(path, read_text(path, spec))
        if lists is None:
            return of_records(str(path), unit, objects, {}, names=names)
        (top, rows), delimiter = _peek(lists, TOP_ROWS), None
    elif suffix in WORKBOOK_SUFFIXES:
        top, rows = _peek(workbooks.rows(path, spec.sheet, names), TOP_ROWS)
        unit, delimiter = "row", None
    else:
        lines, copy = tee(read_lines(path, spec))
        unit, (delimiter, top) = "line", delimited.find_delimiter(str(path), copy, names, delimiters)
        del copy  # which would keep every line
    if not top:
        return DataTable(str(path), unit, [], 1, iter(()))

    index, has_header = find_start(f"{path}, {unit}", top, names, spec.header)
    first = top[index]
    width = len(first.cells) if has_header else usual_width(top[index:])
    if delimiter is None:
        rows = islice(rows, index, None)
        width = max(len(row.cells) for row in top[index:])
    else:
        rows = delimited.rows(str(path), dropwhile(lambda x: x[0] < first.number, lines), delimiter, width)
    if index and (not has_header or any(sum(map(bool, row.cells)) >= width for row in top[:index])):
        warn(f"What stands above {unit} {first.number} of {path} was taken for a title, and left out.")
    header = [*(first.cells if has_header else ()), *[""] * width][:width]
    rows = _checked_rows(f"{path}, {unit}", islice(rows, int(has_header), None), header, delimiter)
    return DataTable(str(path), unit, header, first.number, rows)


def of_records(
    name: str,
    unit: str,
    numbered: records.Records,
    class_names: Mapping[str, Sequence[str]],
    *,
    names: Collection[str],
    is_typed: bool = False,
) -> DataTable:
    """Make a table whose columns are the first records' keys. A later new key among `names` is an error."""
    first, numbered = _peek(numbered, _SAMPLE_ROWS)
    header: list[str] = []
    columns: dict[str, int] = {}
    for _, record in first:
        for key in (key for key in record if key not in columns):
            respelt = (c for old, c in columns.items() if old not in record and old.lower() == key.lower())
            if (column := next(respelt, len(header))) == len(header):
                header.append(key)
            columns[key] = column

    def rows() -> Iterator[TableRow]:
        late: set[str] = set()
        for number, record in numbered:
            cells = [""] * len(header)
            for key, value in record.items():
                if key in columns:
                    is_stripped = isinstance(value, str) and not is_typed
                    cells[columns[key]] = value.strip() if is_stripped else as_cell(value)
                elif plain_name(key) in names:
                    raise InputError(
                        f"{name}, {unit} {number}: it has the field {key!r}, and the first ones do not. "
                        "Give all the same fields."
                    )
                elif key not in late:
                    late.add(key)
                    warn(f"The field {key!r} of {name} was not read, since the first samples lack it.")
            yield TableRow(number, cells)

    return DataTable(name, unit, header, first[0][0] if first else 1, rows(), class_names, is_typed)


def read_text(path: Path, spec: Data) -> Iterator[str]:
    """A file's text in short pieces, in the encoding that its section of the experiment names."""
    return text.read_pieces(path, spec.encoding or "utf-8", _REMEDY)


def _checked_rows(
    place: str, rows: Iterator[TableRow], header: list[str], delimiter: str | None
) -> Iterator[TableRow]:
    """Yield rows without any repeat of the header, and raise for a row with more cells than the header."""
    has_annotators = header[-2:] == ["label1", "gold_label"]  # as in SNLI, where some rows have further ones
    for row in rows:
        if len(row.cells) > len(header):
            if not has_annotators:
                quote = f"Put quotes round any text that holds a {delimiter!r}."
                raise InputError(
                    f"{place} {row.number}: {len(row.cells)} cells, but the table has {len(header)} "
                    f"columns. {quote if delimiter else 'Name them all.'}"
                )
            del row.cells[len(header) - 1 : -1]
        if row.cells != header or len(header) == 1:
            yield row


def _peek(items: Iterator[ItemT], count: int) -> tuple[list[ItemT], Iterator[ItemT]]:
    """Return the first `count` items and an iterator over all. An error after the first item is deferred."""
    first: list[ItemT] = []
    try:
        for item in islice(items, count):
            first.append(item)
    except InputError as fault:
        if not first:
            raise
        return first, chain(first, _raising(fault))
    return first, chain(first, items)


def _raising(fault: InputError) -> Iterator[Never]:
    yield from ()
    raise fault
