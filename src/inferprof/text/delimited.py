"""CSV files as people save them: any usual separator and letter case, a title, empty rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from inferprof.errors import InputError
from inferprof.text.bounded import read_lines_at_most

SEPARATORS = ",;\t|"
BLANKS = ("", "-", "na", "n/a", "nan", "none", "null")
"""What a cell with no value may say, in lower case."""
MAX_LINES_ABOVE_HEADER = 50
MAX_FILE_BYTES = 512 * 2**20

_GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")


def column_key(title: str) -> str:
    """A column's title without case, spaces or punctuation: `Duration(us)` is `durationus`."""
    return re.sub(r"[\W_]+", "", title).casefold()


@dataclass(frozen=True)
class Header:
    """Where a file's table starts and how its cells are separated."""

    titles: tuple[str, ...]
    separator: str
    line: int
    """Counted from 1."""

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(column_key, self.titles))

    @property
    def width(self) -> int:
        """Without the untitled columns that a spreadsheet may add at the end."""
        return max(position for position, title in enumerate(self.titles) if title) + 1


@dataclass(frozen=True)
class Record:
    """One row of a file, its cells trimmed and in the order of the header."""

    line: int
    cells: tuple[str, ...]
    written_cells: int = 0
    """How many it has in the file."""
    is_open: bool = False
    """Whether the file ends in it, without a line break."""


def find_header(lines: Sequence[str], accepts: Callable[[set[str]], bool]) -> Header | None:
    """The first of `lines` whose column keys `accepts` recognises."""
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER], start=1):
        for separator in SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            header = Header(tuple(cell.strip() for cell in cells), separator, number)
            if accepts(set(header.keys)):
                return header
    return None


def read_records(
    path: Path, accepts: Callable[[set[str]], bool], expected: str, most_bytes: int = MAX_FILE_BYTES
) -> tuple[Header, list[Record]]:
    """The header and the non-empty rows of a file that fits in memory.

    `expected` says which columns are wanted, for the error when no line has them.
    """
    try:
        lines = read_lines_at_most(path, most_bytes)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text (xlsx, UTF-16 or GBK?). Save it as 'CSV UTF-8'."
        ) from None
    header = find_header(lines, accepts)
    if header is None:
        raise InputError(f"{path} has no header line with {expected}. Is it a UTF-8 CSV file?")
    return header, list(_records(path, lines, header))


def _records(path: Path, lines: Sequence[str], header: Header) -> Iterator[Record]:
    body = islice(lines, header.line, None)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True)
    width = len(header.titles)
    open_line = 0 if lines[-1].endswith(("\n", "\r")) else len(lines)
    try:
        for row in reader:
            line = header.line + reader.line_num
            cells = tuple(cell.strip() for cell in row)
            if any(cells[width:]):
                raise InputError(f"{path}, line {line}: more cells than the header's {width}.")
            if any(cells) and cells != header.titles:
                yield Record(line, (cells + ("",) * width)[:width], len(cells), line == open_line)
    except csv.Error as error:
        raise InputError(f"{path}, line {header.line + reader.line_num}: {error}.") from None


def parse_number(cell: str, *, whole: bool = False) -> float:
    """Read `1234.5`, `1,234.5`, `1.234,5`, `1 234,5` or `1.2E+3`.

    `whole` says that the column holds counts, which settles `4,096` and `4.096`. Otherwise a point
    is a decimal point. Raises ValueError, with the cause, for text that is ambiguous or no number.
    """
    text = re.sub(r"[\s']", "", cell)
    if _GROUPED_BY_COMMAS.fullmatch(text):
        if not whole and _DECIMAL_COMMA.fullmatch(text):
            raise ValueError(f"the comma in '{cell}' may mark decimals or thousands; use a point")
        text = text.replace(",", "")
    elif _GROUPED_BY_POINTS.fullmatch(text) and ("," in text or text.count(".") > 1 or whole):
        if text.count(".") == 1 and text.endswith(".000"):
            raise ValueError(f"the point in '{cell}' may mark decimals or thousands; leave it out")
        text = text.replace(".", "").replace(",", ".")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"'{cell}' is not a number") from None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The point or the comma, if some cell of a column shows which of them marks its decimals."""
    for cell in cells:
        for mark, other in (".,", ",."):
            whole, found, fraction = cell.strip().rpartition(mark)
            grouped = len(fraction) == 3 and re.fullmatch(
                rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})*", whole
            )
            if found and other not in fraction and not grouped:
                return mark
    return None
