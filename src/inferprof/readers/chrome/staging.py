"""Parses the segments of a trace, on several threads if it is large."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from inferprof.readers.chrome import columns
from inferprof.readers.chrome.cutter import Cutter
from inferprof.readers.chrome.joined import start_of_another
from inferprof.readers.chrome.segments import Segment, segments, split_header
from inferprof.readers.chrome.spool import Spool
from inferprof.readers.files import File, Fill
from inferprof.system.threads import map_in_order

if TYPE_CHECKING:
    from inferprof.readers.chrome.automaton import Automaton

_BYTES_WORTH_COMPILING = 16 * 2**20
"""Of all the traces that a process reads."""
_bytes_met: dict[Path, int] = {}


class _Parsed(NamedTuple):
    events: columns.Events
    cutter: Cutter | None = None
    has_another_trace: bool = False


@dataclass
class Remarks:
    """What was found in one file, beside its events."""

    header: bytes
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


def stage(fill: Fill, shortest_frame_us: int, events: Spool, threads: int) -> Remarks:
    spare: list[bytearray] = []
    header, first = split_header(fill)
    parse = partial(_parse, shortest_frame_us, spare)
    remarks, thinning = Remarks(header), None
    if shortest_frame_us and (automaton := compiled_automaton()):
        from inferprof.readers.chrome.thinning import Thinning

        fill = thinning = Thinning(fill, automaton.loops, shortest_frame_us)
    for parsed in map_in_order(parse, segments(first, fill, spare), threads, threads + 1):
        events.add(parsed.events.shelves)
        remarks.short_frames += parsed.events.short_frames
        if cutter := parsed.cutter:
            remarks.repaired += cutter.repaired
            remarks.lost += cutter.lost
            remarks.after_array += [] if cutter.after_array is None else [cutter.after_array]
        if parsed.has_another_trace:
            remarks.has_another_trace = True
            break
    remarks.short_frames += thinning.frames if thinning else 0
    return remarks


def compiled_automaton() -> "Automaton | None":
    """None until this process has met enough text."""
    return _automaton() if sum(_bytes_met.values()) >= _BYTES_WORTH_COMPILING else None


@cache
def _automaton() -> "Automaton":
    from inferprof.readers.chrome.automaton import Automaton

    return Automaton()


def _parse(shortest_frame_us: int, spare: list[bytearray], segment: Segment) -> _Parsed:
    if automaton := compiled_automaton():
        from inferprof.readers.chrome.scanner import scan_events

        if events := scan_events(automaton, *segment, shortest_frame_us):
            spare.append(segment.buffer)
            return _Parsed(events)
    text = bytes(memoryview(segment.buffer)[: segment.size])
    spare.append(segment.buffer)
    events, cutter = _cut(text, shortest_frame_us)
    if (end := start_of_another(text, cutter)) is None:
        return _Parsed(events, cutter)
    return _Parsed(*_cut(text[:end], shortest_frame_us), has_another_trace=True)


def _cut(text: bytes, shortest_frame_us: int) -> tuple[columns.Events, Cutter]:
    parser = columns.Parser(shortest_frame_us)
    cutter = Cutter(parser.add)
    cutter.cut(text)
    return parser.events(), cutter
