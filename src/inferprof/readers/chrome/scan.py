"""Trace files into the scratch view `events`, in bounded memory.

Its columns: ph, cat, name, pid, tid, id, start_ns, duration_ns, args (JSON text) and n, which
counts through the file from 0. Python frames have no args, and are counted last.
Begin and end events are joined into complete (`X`) ones. Times are the file's own: add `base_ns`.
"""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.chrome.event_file import EventFile
from inferprof.readers.chrome.segments import segments, split_header
from inferprof.readers.chrome.staging import Remarks, stage
from inferprof.readers.files import File

# Such frames are most of the events of a trace with stacks, and only the timeline would show them.
_SHORTEST_FRAME_US = 50
_LARGE_TRACE_BYTES = 100 * 10**6


@dataclass(frozen=True)
class Trace:
    path: Path
    outside: str
    """The text before and after the events."""

    def field(self, key: str) -> Any:
        """A top-level value, or None. Each is read alone, so that damage to one spares the rest."""
        found = re.search(rf'"{re.escape(key)}"\s*:\s*', self.outside)
        try:
            return json.JSONDecoder().raw_decode(self.outside, found.end())[0] if found else None
        except (ValueError, RecursionError):
            return None

    @property
    def base_ns(self) -> int:
        base = self.field("baseTimeNanoseconds")
        return base if isinstance(base, int) and 0 <= base < 2**62 else 0


def scan(files: Sequence[File], part: Part) -> Trace:
    """Read the files, which are slices of one trace, and warn of any damage."""
    events = EventFile(Path(tempfile.mkdtemp(dir=part.scratch)) / "events.parquet")
    outside = b""
    for file in files:
        try:
            outside += _stage_file(file, events, part)
        except InputError as error:
            raise InputError(f"{file.path} is no usable trace: {error}") from None
    part.define("scanned", events.close())
    _join_begins_and_ends(part)
    return Trace(files[0].path, outside.decode(errors="replace"))


def _stage_file(file: File, events: EventFile, part: Part) -> bytes:
    """Returns the text around its events."""
    blocks = file.blocks(part.advance)
    header, first = split_header(blocks)
    shortest_us = _SHORTEST_FRAME_US if file.likely_bytes >= _LARGE_TRACE_BYTES else 0
    pieces = segments(chain([first], blocks))
    remarks = stage(pieces, file.likely_bytes, shortest_us, events, part.threads)
    if shortest_us and remarks.short_frames:
        message = (
            f"Python frames under {shortest_us} us are left out of a trace this large: "
            f"{remarks.short_frames:,}. No figure depends on them."
        )
        part.note("short_frames_left_out", message, remarks.short_frames)
    _report_damage(file, header, remarks, part)
    return header + b"".join(remarks.after_array)


def _report_damage(file: File, header: bytes, remarks: Remarks, part: Part) -> None:
    # A bare array may stay open: that is how a trace is written as it goes.
    if file.damaged or (not remarks.after_array and b"traceEvents" in header):
        message = (
            f"{file.name} is cut short. What precedes the cut was read, "
            "so totals are too low and gaps may not be idle time."
        )
        part.warn("file_cut", message, 1)
    if lost := remarks.lost + sum(text.count(b'"ph"') for text in remarks.after_array):
        part.warn("events_lost", f"Unreadable events left out of {file.name}: {lost:,}.", lost)
    if mended := remarks.repaired:
        part.warn("events_repaired", f"Malformed events mended in {file.name}: {mended:,}.", mended)


def _join_begins_and_ends(part: Part) -> None:
    query = "FROM scanned"
    if part.value("SELECT true FROM scanned WHERE ph IN ('B', 'E') LIMIT 1"):
        part.load("event_ends", {"n": "BIGINT", "end_ns": "BIGINT"}, _ends(part))
        query = """
            FROM scanned WHERE ph NOT IN ('B', 'E')
            UNION ALL
            SELECT scanned.* REPLACE ('X' AS ph, end_ns - start_ns AS duration_ns)
            FROM scanned JOIN event_ends USING (n)"""
    part.view("events", query)


def _ends(part: Part) -> Iterator[dict[str, int]]:
    """For each begin event, the time of its end."""
    open_events: dict[tuple[str, str], list[int]] = defaultdict(list)
    unmatched = 0
    result = part.execute(
        "SELECT ph, pid, tid, n, start_ns FROM scanned WHERE ph IN ('B', 'E') ORDER BY start_ns, n"
    )
    while rows := result.fetchmany(10_000):
        for phase, process, thread, number, time_ns in rows:
            stack = open_events[process, thread]
            if phase == "B":
                stack.append(number)
            elif stack:
                yield {"n": stack.pop(), "end_ns": time_ns}
            else:
                unmatched += 1
    if unmatched := unmatched + sum(map(len, open_events.values())):
        message = f"Begin or end events left out for want of a partner: {unmatched:,}."
        part.warn("events_unmatched", message, unmatched)
