"""Reads kernel_details.csv and op_summary."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from inferprof.capture.database import ROW_NUMBER, read_parquet
from inferprof.errors import InputError
from inferprof.readers import chrome, sqlite
from inferprof.readers.ascend import describe_rank, tasks, trace
from inferprof.readers.ascend.cells import Cells
from inferprof.readers.ascend.collectives import NO_MESSAGES
from inferprof.readers.ascend.rows import whole_lines
from inferprof.readers.ascend.storing import full_columns, note_full
from inferprof.readers.base import Part, Source
from inferprof.readers.columns.storing import open_writer
from inferprof.readers.files import BLOCK_BYTES, File
from inferprof.system.threads import map_in_order

_SHORT_SCIENTIFIC = re.compile(r"\d([.,]\d{1,13})?[eE]\+?1[1-5]")
_FIFTEEN_DIGITS = re.compile(r"\d{15}0")
_TOO_MANY_FOR_CHANCE = 30
_PLAIN_BLOCK_BYTES = 4 * 2**20
"""Arrow takes half a millisecond to set up its parser for a block."""
_GROUP_BYTES = 16 * 2**20


def read(source: Source, part: Part) -> None:
    part.format = "Ascend kernel table"
    rank, level = describe_rank(source, part)
    slices = [Cells(file) for file in source.files]
    counters = list(dict.fromkeys(name for cells in slices for name in cells.counters))
    staged = [part.scratch / f"slice-{number}" for number in range(len(slices))]
    lost = sum(_stage(*each, part) for each in zip(source.files, slices, staged, strict=True))
    _define_tasks(source, staged, rank, lost, part)
    query, timed = "FROM tasks", _starts_are_usable(slices[0], part)
    if timed and (timeline := [file for file in source.companions if chrome.is_trace(file)]):
        query = trace.add_host_side(timeline, rank, part)
    messages = NO_MESSAGES if query == "FROM tasks" else trace.MESSAGES
    tasks.write_kernels(source, part, query, staged, counters, messages=messages, timed=timed)
    level = tasks.level_of_tasks(part) if level is None else level
    tasks.add_devices(part, level, _chip(source, part))


def _stage(file: File, cells: Cells, path: Path, part: Part) -> int:
    """Write a slice's rows to `path`, and return how many could not be read."""
    # Damage in a gzip stream takes the block that it lies in, so those stay small.
    block_bytes = BLOCK_BYTES if file.gzipped else _PLAIN_BLOCK_BYTES
    blocks = whole_lines(file.blocks(part.advance, block_bytes), cells.header)
    groups = iter(lambda: list(islice(blocks, _GROUP_BYTES // block_bytes)), [])
    empty, lost, counters = cells.convert([])
    full = set(empty.column_names)
    with open_writer(path, empty.schema) as writer:
        for table, rows, unread in map_in_order(cells.convert, groups, part.threads, part.threads):
            writer.write_table(table)
            lost += rows
            counters += unread
            full &= full_columns(table)
        note_full(writer, full)
    if counters:
        message = f"Counters in {file.name} that are not numbers, and so are null: {counters:,}."
        part.warn("counters_unreadable", message, counters)
    if file.damaged:
        part.warn_of_cut_table(file)
    return lost


def _define_tasks(source: Source, staged: list[Path], rank: int, lost: int, part: Part) -> None:
    part.view(
        "tasks",
        f"""SELECT *, {rank} AS rank, {ROW_NUMBER} AS id, NULL::BIGINT AS launch_ns,
            NULL::BIGINT AS launch_id, NULL::BIGINT AS operator_id
        {read_parquet(staged)}""",
    )
    if not part.value("SELECT true FROM tasks LIMIT 1"):
        if any(file.damaged for file in source.files):
            raise InputError(f"{source.path} is a damaged gzip file, and none of its rows is left.")
        raise InputError(
            f"{source.path} has no row with a start time and a duration among its {lost:,}. "
            + ("Export it again, as UTF-8." if lost else "Record it with the NPU activity on.")
        )
    if lost:
        message = (
            f"Rows left out of {source.path.name} because they have too few or too many cells, "
            f"are not UTF-8, or lack a start or a duration: {lost:,}."
        )
        part.warn("rows_lost", message, lost)


def _starts_are_usable(first_slice: Cells, part: Part) -> bool:
    """A spreadsheet keeps 15 of an epoch time's 19 digits, and may save it as 1.73641E+15."""
    starts = first_slice.first_cells("start")
    if any(_SHORT_SCIENTIFIC.fullmatch(start.strip()) for start in starts):
        message = (
            "Start times are rounded, as a spreadsheet does on saving. Durations and their totals "
            "are right; spans, busy and idle time are unknown. Use the original file for those."
        )
        part.warn("starts_rounded", message)
        return False
    if len(starts) >= _TOO_MANY_FOR_CHANCE and all(map(_FIFTEEN_DIGITS.fullmatch, starts)):
        message = (
            "Every start time is a multiple of 10 us, as after a spreadsheet has saved the file. "
            "If so, busy and idle time are only that exact; durations are right."
        )
        part.warn("starts_coarse", message)
    return True


def _chip(source: Source, part: Part) -> str | None:
    """Only the database export names the chip."""
    for file in filter(sqlite.is_sqlite, source.companions):
        with suppress(InputError), sqlite.open_database(file, part) as export:
            name: str | None = export.first("NPU_INFO", "name")
            return name
    return None
