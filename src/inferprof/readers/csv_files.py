"""A profiler's CSV file that is held in memory whole."""

import re
from collections.abc import Callable
from pathlib import Path

from inferprof.readers.base import Part
from inferprof.readers.files import File
from inferprof.text.delimited import Header, Record, read_records

# A clock's reading has at least as many, and no fewer than in the row before.
_CLOCK_DIGITS = 10
SUMMARY_LABELS = ("total", "sum", "average", "mean")


def whole_records(
    file: File, plain: Path, part: Part, accepts: Callable[[set[str]], bool], expected: str
) -> tuple[Header, list[Record]]:
    """Without a last row that was cut, whose last number would be wrong."""
    header, records = read_records(plain, accepts, expected)
    is_open = bool(records) and records[-1].is_open
    if is_cut := is_open and (file.damaged or _ends_too_soon(header, records)):
        records.pop()
    if is_cut or file.damaged:
        part.warn("file_cut", f"{file.name} is cut short, so totals are too low.", 1)
    return header, records


def is_remark(first_cell: str) -> bool:
    """What a user wrote below the rows. A profiler begins a row with a number or a plain name."""
    is_name = re.fullmatch(r"[!-~]+", first_cell)
    return not is_name or first_cell.lower().rstrip(":") in SUMMARY_LABELS


def _ends_too_soon(header: Header, records: list[Record]) -> bool:
    """Editors also leave out the last line break, and empty cells at the end of a row."""
    *others, last = records
    if last.written_cells == 1 or is_remark(last.cells[0]):
        return False
    width = min([header.width, *(each.written_cells for each in others)])
    if last.written_cells != width or not others:
        return last.written_cells < width
    before, own = (each.cells[width - 1].partition(".")[0] for each in records[-2:])
    return before.isdigit() and len(before) >= _CLOCK_DIGITS and 0 < len(own) < len(before)
