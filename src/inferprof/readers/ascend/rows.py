"""A kernel table's text as Arrow columns named by their positions, a block of lines at a time."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from inferprof.delimited import Header

_WORD = re.compile(r"\w")


def whole_lines(blocks: Iterable[bytes], header: Header) -> Iterator[bytes]:
    """What follows the header, in blocks that end with a line. A line over a block long is cut."""
    rest = b""
    for number, block in enumerate(blocks):
        if number == 0:
            block = b"".join(block.splitlines(keepends=True)[header.line :])
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1 or len(block)
        yield rest + memoryview(block)[:end]
        rest = block[end:]
    yield rest


class RowParser:
    """Keeps the rows that have a cell for every title and no text beyond, and counts the others."""

    def __init__(self, header: Header, usual_cells: int, types: Mapping[str, Any]) -> None:
        self._header, self._types = header, types
        self._positions = [str(position) for position in range(usual_cells)]
        self.typed: list[Any] = [pa.schema(types).empty_table()]
        self.textual: list[Any] = []
        """Tables of the blocks in which some cell is not of its type, and of odd rows."""
        self.lost = 0

    def add(self, lines: bytes) -> None:
        as_text = dict.fromkeys(self._types, pa.string())
        odd_lines: list[str] = []
        if lines := self._only_text(lines):
            try:
                self.typed.append(self._parse(lines, self._types, odd_lines))
            except pa.ArrowInvalid:
                odd_lines.clear()
                self.textual.append(self._parse(lines, as_text, odd_lines))
        if rows := list(filter(None, map(self._odd_row, odd_lines))):
            cells = {name: [row[int(name)] for row in rows] for name in self._types}
            self.textual.append(pa.table(cells, pa.schema(as_text)))

    def _only_text(self, lines: bytes) -> bytes:
        if lines.isascii():
            return lines
        each = lines.splitlines()
        kept = [line for line in each if line.decode(errors="replace").encode() == line]
        self.lost += len(each) - len(kept)
        return b"\n".join(kept)

    def _parse(self, lines: bytes, types: Mapping[str, Any], odd_lines: list[str]) -> Any:
        def set_aside(row: Any) -> str:
            # A stray quote makes one row of many lines.
            odd_lines.extend(row.text.splitlines())
            return "skip"

        return arrow_csv.read_csv(
            pa.BufferReader(lines),
            arrow_csv.ReadOptions(
                column_names=self._positions, use_threads=False, block_size=len(lines) + 1
            ),
            arrow_csv.ParseOptions(delimiter=self._header.separator, invalid_row_handler=set_aside),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=["", "N/A"],
            ),
        )

    def _odd_row(self, line: str) -> list[str] | None:
        width = self._header.width
        with suppress(csv.Error):
            row = next(csv.reader([line], delimiter=self._header.separator), [])
            if len(row) >= width and not "".join(row[width:]).strip():
                return row
        self.lost += bool(_WORD.search(line))
        return None
