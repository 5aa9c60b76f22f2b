"""A table as CSV or JSON, row by row."""

import csv
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from inferprof.table import Table
from inferprof.text.escapes import printable, printable_json

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def to_json(value: Any, *, on_terminal: bool = False) -> str:
    """Compact JSON, in which what is not a finite number is null."""
    text = _encode(value).decode()
    return printable_json(text) if on_terminal else text


class _Echo:
    """Makes a csv writer return each line."""

    def write(self, line: str) -> str:
        return line


def csv_lines(table: Table, *, on_terminal: bool = False) -> Iterator[str]:
    """The header, then one line per row. Text that a spreadsheet would run gets a leading `'`."""
    writer = csv.writer(_Echo(), lineterminator="\n")
    for row in chain([table.columns], table.rows()):
        line = writer.writerow(map(_csv_cell, row))
        yield printable(line[:-1]) + "\n" if on_terminal else line


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" + value if value.startswith(_FORMULA_STARTS) else value
    return to_json(value) if isinstance(value, bool | list | dict) else value


def json_lines(table: Table, *, on_terminal: bool = False) -> Iterator[str]:
    """One array of row objects, a row to a line."""
    yield "["
    for number, row in enumerate(table):
        yield (",\n" if number else "\n") + to_json(row, on_terminal=on_terminal)
    yield "\n]\n"
