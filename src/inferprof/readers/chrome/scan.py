"""Trace files into a spool of events, in bounded memory.

Begin and end events are joined into complete (`X`) ones. Times are the file's own: add `base_ns`.
"""

import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.chrome.pairs import join_begins_and_ends
from inferprof.readers.chrome.spool import Spool
from inferprof.readers.chrome.staging import Remarks, expect, stage
from inferprof.readers.files import File

# Such frames are most of the events of a trace with stacks, and only the timeline would show them.
_SHORTEST_FRAME_US = 50
_LARGE_TRACE_BYTES = 100 * 10**6
_MOST_TEXT_PER_BYTE_KEPT = 10


@dataclass(frozen=True)
class Trace:
    path: Path
    outside: str
    """The text before and after the events."""
    events: Spool
    left_open: Sequence[File]
    """The files that are bare arrays with no end. That is how a trace is written as it goes."""

    def warn_if_left_open(self, part: Part) -> "Trace":
        """For a producer that always ends its array, so that an open one was cut."""
        for file in self.left_open:
            _warn_of_cut(file, part)
        return self

    def has_metadata(self, name: str) -> bool:
        pieces = self.events.columns("ph", "name")
        return any((phases.among("M") & names.among(name)).any() for phases, names in pieces)

    def move_to_sql(self, part: Part) -> None:
        """Make the scratch view `events`, with the spool's columns. That empties the spool."""
        part.define("events", self.events.as_query())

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
    expect(files)
    room_bytes = part.memory_mb * 10**6 // 2
    may_fit = sum(file.likely_bytes for file in files) < _MOST_TEXT_PER_BYTE_KEPT * room_bytes
    events = Spool(Path(tempfile.mkdtemp(dir=part.scratch)), room_bytes if may_fit else 0)
    outside, left_open = b"", []
    for file in files:
        try:
            remarks = _stage_file(file, events, part)
        except InputError as error:
            raise InputError(f"{file.path} is no usable trace: {error}") from None
        outside += remarks.header + b"".join(remarks.after_array)
        if file.damaged or (not remarks.after_array and b"traceEvents" in remarks.header):
            _warn_of_cut(file, part)
        elif not remarks.after_array:
            left_open.append(file)
        _report_damage(file, remarks, part)
    events.close()
    join_begins_and_ends(events, part)
    return Trace(files[0].path, outside.decode(errors="replace"), events, left_open)


def _stage_file(file: File, events: Spool, part: Part) -> Remarks:
    shortest_us = _SHORTEST_FRAME_US if file.likely_bytes >= _LARGE_TRACE_BYTES else 0
    with file.filling(part.advance) as fill:
        remarks = stage(fill, shortest_us, events, part.threads)
    if shortest_us and remarks.short_frames:
        message = (
            f"Python frames under {shortest_us} us are left out of a trace this large: "
            f"{remarks.short_frames:,}. No figure depends on them."
        )
        part.note("short_frames_left_out", message, remarks.short_frames)
    return remarks


def _warn_of_cut(file: File, part: Part) -> None:
    message = (
        f"{file.name} is cut short. What precedes the cut was read, "
        "so totals are too low and gaps may not be idle time."
    )
    part.warn("file_cut", message, 1)


def _report_damage(file: File, remarks: Remarks, part: Part) -> None:
    if remarks.has_another_trace:
        message = (
            f"{file.name} holds several traces, one after another, and only the first was read. "
            "Give them as separate files."
        )
        part.warn("traces_joined", message, 1)
    if lost := remarks.lost + sum(text.count(b'"ph"') for text in remarks.after_array):
        part.warn("events_lost", f"Unreadable events left out of {file.name}: {lost:,}.", lost)
    if mended := remarks.repaired:
        part.warn("events_repaired", f"Malformed events mended in {file.name}: {mended:,}.", mended)
