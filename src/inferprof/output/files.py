"""A table as a file that appears only once it is whole."""

import math
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from inferprof.errors import InputError
from inferprof.output import streams
from inferprof.system.paths import replacing
from inferprof.table import Table

MAX_FILE_BYTES = 4 * 2**30
MAX_SHEET_ROWS = 2**20 - 1  # Excel's limit, less the header
SUFFIXES = (".csv", ".json", ".xlsx")


def suffix_of(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot tell a format from {path}: end it in {', '.join(SUFFIXES)}.")
    return path.suffix.lower()


def save(table: Table, path: Path) -> str | None:
    """Write the format that the suffix names. Returns a warning if a limit cut the table short."""
    suffix = suffix_of(path)
    cutter = _Cutter(table, MAX_SHEET_ROWS if suffix == ".xlsx" else None)
    kept = Table(table.columns, cutter.rows)
    with replacing(path) as partial:
        if suffix == ".xlsx":
            _write_sheet(kept, partial)
        else:
            lines = streams.csv_lines(kept) if suffix == ".csv" else streams.json_lines(kept)
            _write_lines(lines, partial, cutter)
    if not cutter.cut:
        return None
    limit = "a sheet's limit" if suffix == ".xlsx" else f"the limit of {MAX_FILE_BYTES:,} bytes"
    return (
        f"{path} holds only the first {cutter.count:,} rows, {limit}. "
        "Narrow the selection, or redirect --format csv, which has no limit."
    )


class _Cutter:
    """Passes rows on until there are `max_rows` or `full` is set."""

    def __init__(self, table: Table, max_rows: int | None) -> None:
        self._table, self._max_rows = table, max_rows
        self.count = 0
        self.full = self.cut = False

    def rows(self) -> Iterator[Any]:
        rows = self._table.rows()
        for row in islice(rows, self._max_rows):
            self.count += 1
            yield row
            if self.full:
                break
        self.cut = next(rows, None) is not None


def _write_lines(lines: Iterable[str], path: Path, cutter: _Cutter) -> None:
    written_bytes = 0
    with path.open("wb") as file:
        for line in lines:
            written_bytes += file.write(line.encode())
            cutter.full = written_bytes >= MAX_FILE_BYTES


def _write_sheet(table: Table, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # On a full disk the library leaves its temporary files behind, and its archive open.
    with TemporaryDirectory(prefix="inferprof-", ignore_cleanup_errors=True) as scratch:
        whole = Path(scratch, "book.xlsx")
        book = Workbook(whole, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(chain([table.columns], table.rows())):
            _write_sheet_row(sheet, number, row)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        with whole.open("rb") as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)


def _write_sheet_row(sheet: Any, number: int, row: Iterable[Any]) -> None:
    for position, value in enumerate(row):
        if isinstance(value, bool):
            sheet.write_boolean(number, position, value)
        elif isinstance(value, int | float):
            if isinstance(value, int) and abs(value) > 2**53:  # a cell would round it
                sheet.write_string(number, position, str(value))
            elif math.isfinite(value):
                sheet.write_number(number, position, value)
        elif value is not None:
            text = value if isinstance(value, str) else streams.to_json(value)
            sheet.write_string(number, position, text)
