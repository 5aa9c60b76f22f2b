"""Turns a kernel table's cells into the columns of `tasks`."""

import math
from collections.abc import Callable, Container, Iterable
from decimal import Decimal
from functools import cached_property
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inferprof.capture.schema import ARGUMENT_COLUMNS
from inferprof.errors import InputError
from inferprof.readers.ascend.header import COLUMNS, counter_name, kernel_header
from inferprof.readers.ascend.rows import RowParser, cells_of
from inferprof.readers.ascend.storing import finite
from inferprof.readers.ascend.tasks import NONE
from inferprof.readers.columns.storing import TEXT
from inferprof.readers.files import File
from inferprof.text.delimited import BLANKS, decimal_mark

_TEXTS = ("name", "type", "unit", "hf32", *ARGUMENT_COLUMNS)
_COUNTS = ("recorded_step", "device", "stream", "model", "blocks")
# A double cannot tell nanoseconds apart in an epoch time.
_MICROSECONDS = pa.decimal128(22, 3)
_NANOSECONDS = pa.decimal128(22, 0)
_LATEST_US = Decimal(2**63 // 1000)
_ANY_MICROSECONDS = pa.decimal256(76, 40)
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TIME = r"^[+-]?\d{1,16}(\.\d{0,20})?([eE][+-]?[01]?\d)?$"
_SPACES = " \u00a0\u202f'"
_HALF_UP = "half_towards_infinity"
_LARGEST_EXACT = 2.0**53
_JUST_UNDER_HALF = math.nextafter(0.5, 0)

_Edits = list[tuple[str, str]]
"""Patterns, with what replaces each, that leave a plain number."""


class Cells:
    """The first rows show how each column spells its numbers."""

    def __init__(self, file: File) -> None:
        header = kernel_header(file)
        assert header is not None
        self.header, self._file = header, file
        names = enumerate(map(counter_name, header.titles))
        self.counters = {name: position for position, name in names if name}
        self._positions = self.counters | {
            column: header.keys.index(key)
            for column, keys in COLUMNS.items()
            for key in reversed(keys)
            if key in header.keys
        }
        lines = file.head.splitlines()[header.line :]
        rows = (cells_of(line.decode(errors="replace"), header) for line in lines)
        self._sample = list(filter(None, rows))
        self._edits = {
            column: self._edits_of(column) for column in self._positions if column not in _TEXTS
        }

    def first_cells(self, column: str) -> list[str]:
        position = self._positions.get(column)
        return [] if position is None else [row[position] for row in self._sample]

    def convert(self, blocks: Iterable[bytes]) -> tuple[Any, int, int]:
        """The tasks in these lines, and how many rows and how many counters could not be read."""
        usual_cells = mode([len(row) for row in self._sample] or [len(self.header.titles)])
        types = {str(at): self._parsed_type(column) for column, at in self._positions.items()}
        parser = RowParser(self.header, usual_cells, types)
        for block in blocks:
            parser.add(block)
        parsed = list(map(pa.concat_tables, filter(None, (parser.typed, parser.textual))))
        converted = list(map(self._columns, parsed))
        counters = sum(map(self._unread_counters, parsed, converted))
        tasks, timeless = _timed(pa.concat_tables(converted))
        tasks = _without_nulls(_named(tasks), self.counters).unify_dictionaries()
        return tasks, parser.lost + timeless, counters

    def _unread_counters(self, cells: Any, tasks: Any) -> int:
        """Cells of a task that say something, but no number."""
        count, timed = 0, tasks["start_ns"].is_valid()
        for name, position in self.counters.items():
            if (texts := cells[str(position)]).type == pa.string():
                unread = texts.filter(pc.and_(finite(tasks[name]).is_null(), timed))
                blank = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(unread)), pa.array(BLANKS))
                count += len(unread.drop_null()) - pc.sum(blank, min_count=0).as_py()
        return count

    def _parsed_type(self, column: str) -> Any:
        if column in _TEXTS:
            return TEXT
        if self._edits[column]:
            return pa.string()
        return _MICROSECONDS if column == "start" else pa.float64()

    def _columns(self, cells: Any) -> Any:
        def read(column: str) -> Any:
            if column not in self._positions:
                return pa.nulls(len(cells), TEXT if column in _TEXTS else pa.float64())
            return cells[str(self._positions[column])]

        def number(column: str) -> Any:
            edits = self._edits.get(column, [])
            if column in self.counters:  # a spreadsheet may show a ratio as a percentage
                edits = [*edits, (r"\s*%$", "" if column.endswith("_pct") else "e-2")]
            return _typed(read(column), edits, _NUMBER, pa.float64())

        starts = _typed(read("start"), self._edits["start"], _TIME, _ANY_MICROSECONDS)
        blocks = _whole(number("blocks"))
        model = _whole(number("model"))
        replayed = pc.not_equal(model, NONE)
        return pa.table(
            {
                "start_ns": _exact_nanoseconds(starts),
                "duration_ns": _whole(pc.multiply(number("duration"), 1000)),
                "wait_ns": _whole(pc.multiply(number("wait"), 1000)),
                "blocks": _where(pc.not_equal(blocks, 0), blocks),
                "replayed": replayed,
                "graph": _where(replayed, model),
                "graph_position": _where(replayed, _whole(number("task"))),
                "hf32": pc.equal(_text(read("hf32"), pc.utf8_upper), "YES"),
                "unit": _text(read("unit"), pc.utf8_upper),
                **{name: _text(read(name)) for name in ("name", "type")},
                **{name: _text(read(name), _unquoted) for name in ARGUMENT_COLUMNS},
                **{name: _whole(number(name)) for name in ("recorded_step", "device", "stream")},
                **{name: number(name) for name in self.counters},
            }
        )

    def _edits_of(self, column: str) -> _Edits:
        cells = [cell.strip().rstrip("% ") for cell in dict.fromkeys(self.first_cells(column))]
        mark, marked = decimal_mark(cells), "".join(cells)
        edits = [(f"[{_SPACES}]", "")] if any(space in marked for space in _SPACES) else []
        if mark is None and column in _COUNTS and ("," in marked or "." in marked):
            return [*edits, ("[.,]", "")]
        if mark is None and ("," in marked or self.header.separator != ","):
            mark = self._usual_mark
        if mark is None and "," in marked:
            title = self.header.titles[self._positions[column]]
            raise InputError(
                f"{self._file.path}: the commas in column '{title}' may mark "
                "decimals or thousands. Save it with decimal points and no thousands separators."
            )
        if mark == ",":
            return [*edits, (r"\.", ""), (",", ".")]
        if mark is None and self.header.separator != ",":
            return [*edits, (",", ".")]
        return [*edits, (",", "")] if "," in marked else edits

    @cached_property
    def _usual_mark(self) -> str | None:
        """For a column whose own cells do not show what marks its decimals."""
        columns = ("duration", "wait", "start", *self.counters)
        return next(filter(None, (decimal_mark(self.first_cells(each)) for each in columns)), None)


def _timed(rows: Any) -> tuple[Any, int]:
    """The rows that have a start and a duration, and how many tasks have not."""
    usable = pc.and_(rows["start_ns"].is_valid(), pc.greater_equal(rows["duration_ns"], 0))
    usable = usable.fill_null(False)
    if pc.all(usable, min_count=0).as_py():
        return rows, 0
    # Empty rows, and the header again, are how files get saved and joined; nothing is lost there.
    others = rows.select(["name", "start_ns"]).filter(pc.invert(usable))
    signs = pc.coalesce(*(column.cast(pa.string()) for column in others.columns))
    is_task = pc.invert(pc.ends_with(signs, "name", ignore_case=True))
    return rows.filter(usable), pc.sum(is_task, min_count=0).as_py()


def _named(tasks: Any) -> Any:
    if not tasks["name"].null_count:
        return tasks
    names = pc.coalesce(*(tasks[each].cast(pa.string()) for each in ("name", "type")), "unknown")
    return tasks.set_column(tasks.column_names.index("name"), "name", names.dictionary_encode())


def _without_nulls(tasks: Any, counters: Container[str]) -> Any:
    """Parquet is a third quicker with columns that can have none. NaN stands in until `store`."""
    fields = [field.with_nullable(field.name not in counters) for field in tasks.schema]
    cells = [
        column.fill_null(math.nan) if column.null_count and not field.nullable else column
        for field, column in zip(fields, tasks.columns, strict=True)
    ]
    return pa.table(cells, schema=pa.schema(fields))


def _text(cells: Any, tidy: Callable[[Any], Any] = lambda texts: texts) -> Any:
    """Each distinct cell is cleaned once."""
    encoded = pc.dictionary_encode(cells)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    absent = pc.is_in(pc.utf8_lower(texts), pa.array(["", "n/a"]))
    return _where(pc.invert(absent), tidy(texts)).dictionary_encode().take(encoded.indices)


def _unquoted(texts: Any) -> Any:
    return pc.replace_substring(texts, '"', "")


def _typed(cells: Any, edits: _Edits, pattern: str, kind: Any) -> Any:
    """Numbers, from cells that may still be text. What is no number becomes null."""
    if cells.type != pa.string():
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    for old, new in edits:
        cells = pc.replace_substring_regex(cells, old, new)
    return _where(pc.match_substring_regex(cells, pattern), cells).cast(kind)


def _whole(numbers: Any) -> Any:
    """Halves go away from 0. NumPy rounds several times as fast as Arrow."""
    values = numbers.to_numpy(zero_copy_only=False)
    if len(values) and 0 <= values.min() <= values.max() < _LARGEST_EXACT:
        return pa.array((values + _JUST_UNDER_HALF).astype(np.int64))
    possible = np.abs(values) < _LARGEST_EXACT
    rounded = np.where(possible, values + np.copysign(_JUST_UNDER_HALF, values), 0).astype(np.int64)
    return pa.array(rounded, mask=~possible)


def _exact_nanoseconds(microseconds: Any) -> Any:
    possible = _where(pc.less(pc.abs(microseconds), _LATEST_US), microseconds)
    if possible.type != _MICROSECONDS:
        possible = pc.round(possible, 3, _HALF_UP).cast(_MICROSECONDS)
    return possible.combine_chunks().view(_NANOSECONDS).cast(pa.int64())


def _where(condition: Any, values: Any) -> Any:
    return pc.if_else(condition, values, pa.scalar(None, values.type))
