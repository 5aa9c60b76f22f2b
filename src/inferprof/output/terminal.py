"""A table as aligned text."""

import shutil
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len, set_cell_size

from inferprof.output import text
from inferprof.table import Row, Table
from inferprof.text.escapes import printable

_GAP = "  "
_NARROWEST_TEXT = 24
_WIDEST_TEXT = 100


def write(table: Table, out: TextIO) -> None:
    """Print every row. Columns that are wholly unknown, or don't fit a terminal, are left out."""
    rows = list(table.rows())
    columns = [
        _Column(title, [row[position] for row in rows])
        for position, title in enumerate(table.columns)
        if not rows or any(row[position] is not None for row in rows)
    ]
    shown = _fit(columns, shutil.get_terminal_size().columns) if out.isatty() else columns
    for line in _lines(shown):
        print(line, file=out)
    if hidden := len(columns) - len(shown):
        print(f"({hidden} more columns don't fit; --format csv has them all)", file=out)


def aligned(titles: Sequence[str], rows: Sequence[Row], width: int, left: int = 1) -> list[str]:
    """Lines of ready-made cells: the first `left` columns to the left, the others to the right."""
    columns = [_Column(title, [row[at] for row in rows]) for at, title in enumerate(titles)]
    for position, column in enumerate(columns):
        column.numeric = position >= left
    _shrink(columns, width)
    return _lines(columns)


class _Column:
    def __init__(self, title: str, values: Row) -> None:
        self.cells = [printable(title), *(text.cell(title, value) for value in values)]
        self.numeric = all(value is None or isinstance(value, int | float) for value in values)
        self.width = min(max(map(cell_len, self.cells)), _WIDEST_TEXT)

    def padded(self, cell: str) -> str:
        if cell_len(cell) > self.width:
            return set_cell_size(cell, self.width - 3) + "..."
        return cell.rjust(self.width) if self.numeric else set_cell_size(cell, self.width)


def _lines(columns: Sequence[_Column]) -> list[str]:
    padded = [map(column.padded, column.cells) for column in columns]
    return [_GAP.join(cells).rstrip() for cells in zip(*padded, strict=True)]


def _total_width(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in columns) - len(_GAP)


def _shrink(columns: Sequence[_Column], width: int) -> None:
    """Narrow the widest text until the columns fit, or no text can spare a character."""
    texts = [column for column in columns if not column.numeric]
    while texts and _total_width(columns) > width:
        widest = max(texts, key=lambda column: column.width)
        if widest.width <= _NARROWEST_TEXT:
            return
        widest.width -= 1


def _fit(columns: Sequence[_Column], width: int) -> Sequence[_Column]:
    _shrink(columns, width)
    while len(columns) > 1 and _total_width(columns) > width:
        columns = columns[:-1]
    return columns
