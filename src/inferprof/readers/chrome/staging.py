"""Parses the segments of a trace, on several threads if it is large."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from inferprof.readers.chrome import columns
from inferprof.readers.chrome.cutter import Cutter
from inferprof.readers.chrome.segments import Segment, segments
from inferprof.readers.chrome.spool import Spool
from inferprof.readers.files import File, Fill
from inferprof.system.threads import map_in_order

if TYPE_CHECKING:
    from inferprof.readers.chrome.automaton import Automaton

_BYTES_WORTH_COMPILING = 16 * 2**20
"""Of all the traces that a process reads."""
_END_BEFORE_ANOTHER = re.compile(rb'(?:\A\]|\})(?=\s*(?:\xef\xbb\xbf)?(?:\[|\{\s*"))')
_bytes_met: dict[Path, int] = {}

_Parsed = tuple[columns.Events, Cutter | None]


@dataclass
class Remarks:
    """What was found in one file, beside its events."""

    repaired: int = 0
    lost: int = 0
    short_frames: int = 0
    after_array: list[bytes] = field(default_factory=list)
    """Empty if the array never closes."""
    has_another_trace: bool = False


def expect(files: Iterable[File]) -> None:
    """If they make enough text, LLVM begins to compile the scanner."""
    _bytes_met.update({file.path: file.likely_bytes for file in files})
    compiled_automaton()


def stage(first: bytes, fill: Fill, shortest_frame_us: int, events: Spool, threads: int) -> Remarks:
    spare: list[bytearray] = []
    parse, remarks, thinning = partial(_parse, shortest_frame_us, spare), Remarks(), None
    if shortest_frame_us and (automaton := compiled_automaton()):
        from inferprof.readers.chrome.thinning import Thinning

        fill = thinning = Thinning(fill, automaton.loops, shortest_frame_us)
    for parsed, cutter in map_in_order(parse, segments(first, fill, spare), threads, threads + 1):
        events.add(parsed.shelves)
        remarks.short_frames += parsed.short_frames
        if cutter:
            remarks.repaired += cutter.repaired
            remarks.lost += cutter.lost
        if cutter and cutter.after_array is not None:
            own = _before_another_trace(cutter.after_array)
            remarks.after_array.append(own or cutter.after_array)
            if own:
                remarks.has_another_trace = True
                break  # Its events would be taken for those of this rank, on this clock.
    remarks.short_frames += thinning.frames if thinning else 0
    return remarks


def _before_another_trace(after_array: bytes) -> bytes | None:
    end = _END_BEFORE_ANOTHER.search(after_array)
    return after_array[: end.end()] if end and after_array.find(b'"ph"', end.end()) >= 0 else None


def compiled_automaton() -> "Automaton | None":
    """None until this process has met enough text."""
    return _automaton() if sum(_bytes_met.values()) >= _BYTES_WORTH_COMPILING else None


@cache
def _automaton() -> "Automaton":
    from inferprof.readers.chrome.automaton import Automaton

    return Automaton()


def _parse(shortest_frame_us: int, spare: list[bytearray], segment: Segment) -> _Parsed:
    events = cutter = None
    if automaton := compiled_automaton():
        from inferprof.readers.chrome.scanner import scan_events

        events = scan_events(automaton, *segment, shortest_frame_us)
    if not events:
        parser = columns.Parser(shortest_frame_us)
        cutter = Cutter(parser.add)
        cutter.cut(bytes(memoryview(segment.buffer)[: segment.size]))
        events = parser.events()
    spare.append(segment.buffer)
    return events, cutter
