"""A kernel table's text as Arrow columns named by their positions, a block of lines at a time."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from inferprof.readers.files import BLOCK_BYTES
from inferprof.text.delimited import Header

_MOST_LINES_IN_A_ROW = 8
_WORD = re.compile(r"\w")


def whole_lines(blocks: Iterable[bytes], header: Header) -> Iterator[bytes]:
    """What follows the header, in blocks that end with a line. A line over a block long is cut."""
    rest = b""
    for number, block in enumerate(blocks):
        if number == 0:
            block = b"".join(block.splitlines(keepends=True)[header.line :])
        end = _end_of_rows(rest, block)
        if end or len(rest) > BLOCK_BYTES:
            yield rest + memoryview(block)[:end]
            rest = b""
        rest += block[end:]
    yield rest


def _end_of_rows(rest: bytes, block: bytes) -> int:
    """After the block's last line, or before the row whose quoted cell that line leaves open."""
    end = start = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
    for _ in range(_MOST_LINES_IN_A_ROW - 1):
        stop, start = start, block.rfind(b"\n", 0, max(start - 1, 0)) + 1
        if block.count(b'"', start, stop) % 2:
            is_open = (rest.count(b'"') + block.count(b'"', 0, end)) % 2
            return start if is_open else end
    return end


def cells_of(line: str, header: Header) -> list[str] | None:
    """None unless the line has a cell for every title, and no text beyond."""
    try:
        row = next(csv.reader([line], delimiter=header.separator, skipinitialspace=True), [])
    except csv.Error:
        return None
    return row if len(row) >= header.width and not "".join(row[header.width :]).strip() else None


class RowParser:
    """Arrow reads the lines that have the usual number of cells. The rest are tried one by one."""

    def __init__(self, header: Header, usual_cells: int, types: Mapping[str, Any]) -> None:
        self._header, self._types = header, types
        self._as_text = dict.fromkeys(types, pa.string())
        self._positions = [str(position) for position in range(usual_cells)]
        self.typed: list[Any] = [pa.schema(types).empty_table()]
        self.textual: list[Any] = []
        """Tables of the blocks in which some cell is not of its type, and of odd rows."""
        self.lost = 0

    def add(self, lines: bytes) -> None:
        lines = self._only_text(lines)
        for types, tables in ((self._types, self.typed), (self._as_text, self.textual)):
            odd_lines: list[str] = []
            try:
                table = self._parse(lines, types, odd_lines)
            except pa.ArrowInvalid:
                continue
            # Otherwise a stray quote has made one row of many lines.
            if _has_lines(lines, len(table) + len(odd_lines)):
                tables.append(table)
                return self._add_singly(odd_lines)
        return self._add_singly([line.decode() for line in lines.splitlines()])

    def _add_singly(self, lines: list[str]) -> None:
        lines = list(self._rejoined(lines))
        rows = [cells_of(line, self._header) for line in lines]
        unread = (line for line, row in zip(lines, rows, strict=True) if row is None)
        self.lost += sum(bool(_WORD.search(line)) for line in unread)
        if whole := list(filter(None, rows)):
            cells = {name: [row[int(name)] for row in whole] for name in self._types}
            self.textual.append(pa.table(cells, pa.schema(self._as_text)))

    def _rejoined(self, lines: list[str]) -> Iterator[str]:
        """Lines that are no rows alone, but are one together: a quoted cell has a line break."""
        at = 0
        while at < len(lines):
            end = at + 1
            if lines[at].count('"') % 2 and not cells_of(lines[at], self._header):
                for last in range(at + 1, min(at + _MOST_LINES_IN_A_ROW, len(lines))):
                    if lines[last].count('"') % 2:
                        whole = cells_of("\n".join(lines[at : last + 1]), self._header)
                        between = (cells_of(line, self._header) for line in lines[at + 1 : last])
                        end = last + 1 if whole and not any(between) else end
                        break
            yield "\n".join(lines[at:end])
            at = end

    def _only_text(self, lines: bytes) -> bytes:
        if lines.isascii():
            return lines
        each = lines.splitlines()
        kept = [line for line in each if line.decode(errors="replace").encode() == line]
        self.lost += len(each) - len(kept)
        return b"\n".join(kept)

    def _parse(self, lines: bytes, types: Mapping[str, Any], odd_lines: list[str]) -> Any:
        def set_aside(row: Any) -> str:
            odd_lines.append(row.text)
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


def _has_lines(text: bytes, count: int) -> bool:
    """Empty ones aside, which takes longer to tell."""
    # NumPy counts eight times as fast as `bytes` does, and lets other threads run.
    ends = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
    ends += not text.endswith(b"\n")
    return count == ends > 1 or count == sum(map(bool, text.splitlines()))
