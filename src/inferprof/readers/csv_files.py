"""A profiler's CSV file that is held in memory whole."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import mode

from inferprof.readers.base import Part
from inferprof.readers.files import File
from inferprof.text.delimited import BLANKS, Header, Record, column_key, read_records

# A clock's reading has at least as many, and no fewer than in the row before.
_CLOCK_DIGITS = 10
_ROWS_COMPARED = 1000
_FIGURE = re.compile(r"[-+]?\d[-+\d.,:eE ]*")
_SUMMARY_LABELS = {
    *("total", "grandtotal", "sum", "average", "avg", "mean", "median", "max", "min"),
    *("总计", "合计", "平均", "平均值"),
}


def whole_records(
    file: File, plain: Path, part: Part, accepts: Callable[[set[str]], bool], expected: str
) -> tuple[Header, list[Record]]:
    """Without a last row that was cut, whose last number would be wrong."""
    header, records = read_records(plain, accepts, expected)
    is_open = bool(records) and records[-1].is_open
    if is_cut := is_open and (file.damaged or _ends_too_soon(header, records[-_ROWS_COMPARED:])):
        records.pop()
    if is_cut or file.damaged:
        part.warn_of_cut_table(file)
    return header, records


def is_summary(label: str) -> bool:
    """A row that a spreadsheet's user put below the others."""
    return column_key(label) in _SUMMARY_LABELS


def has_figures(cells: Iterable[str]) -> bool:
    """If not, the row is a remark."""
    return any(map(_FIGURE.fullmatch, cells))


def _ends_too_soon(header: Header, records: list[Record]) -> bool:
    """Editors also leave out the last line break, and empty cells at the end of a row."""
    last, others = records[-1], [each for each in records[:-1] if each.written_cells > 1]
    if last.written_cells == 1 or is_summary(last.cells[0]):
        return False
    if not others:
        return last.written_cells < header.width
    width = min(mode(each.written_cells for each in reversed(others)), header.width)
    if last.written_cells != width:
        return last.written_cells < width and _begins_like(last, others)
    before, own = (each.cells[width - 1].partition(".")[0] for each in (others[-1], last))
    return before.isdigit() and len(before) >= _CLOCK_DIGITS and 0 < len(own) < len(before)


def _begins_like(row: Record, others: Sequence[Record]) -> bool:
    """A remark has text where they have none."""
    return all(
        any(_is_text(other.cells[place]) for other in others)
        for place, cell in enumerate(row.cells)
        if _is_text(cell) and column_key(cell) not in BLANKS
    )


def _is_text(cell: str) -> bool:
    return bool(cell.strip("-")) and not _FIGURE.fullmatch(cell)
