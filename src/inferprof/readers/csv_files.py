"""A profiler's CSV file that is held in memory whole."""

from collections.abc import Callable
from pathlib import Path

from inferprof.readers.base import Part
from inferprof.readers.files import File
from inferprof.text.delimited import Header, Record, read_records

# A clock's reading has at least as many, and no fewer than in the row before.
_CLOCK_DIGITS = 10


def whole_records(
    file: File, plain: Path, part: Part, accepts: Callable[[set[str]], bool], expected: str
) -> tuple[Header, list[Record]]:
    """Without a last row that was cut, whose last number would be wrong."""
    header, records = read_records(plain, accepts, expected)
    is_open = bool(records) and records[-1].open_cells > 0
    if is_cut := is_open and (file.damaged or _ends_too_soon(header, records)):
        records.pop()
    if is_cut or file.damaged:
        part.warn("file_cut", f"{file.name} is cut short, so totals are too low.", 1)
    return header, records


def _ends_too_soon(header: Header, records: list[Record]) -> bool:
    """Editors also leave out the last line break, and a remark below the rows has one cell."""
    if 1 < records[-1].open_cells < header.width:
        return True
    if records[-1].open_cells != header.width or len(records) == 1:
        return False
    before, last = (each.cells[header.width - 1].partition(".")[0] for each in records[-2:])
    return before.isdigit() and len(before) >= _CLOCK_DIGITS and 0 < len(last) < len(before)
