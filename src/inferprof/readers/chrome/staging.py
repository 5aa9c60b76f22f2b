"""Parses the segments of a trace, on several threads if it is large."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from inferprof.readers.chrome import columns
from inferprof.readers.chrome.cutter import Cutter
from inferprof.readers.chrome.segments import Segment, segments
from inferprof.readers.chrome.spool import Spool
from inferprof.system.threads import map_in_order

if TYPE_CHECKING:
    from inferprof.readers.chrome.automaton import Automaton

_BYTES_WORTH_COMPILING = 16 * 2**20
"""Of all the traces that a process reads."""
_bytes_met = 0

_Scanner = Callable[[bytearray, int, int], columns.Events | None]
_Parsed = tuple[columns.Events, Cutter | None]


@dataclass
class Remarks:
    """What was found in one file, beside its events."""

    repaired: int = 0
    lost: int = 0
    short_frames: int = 0
    after_array: list[bytes] = field(default_factory=list)
    """Empty if the array never closes."""


def stage(
    blocks: Iterable[bytes],
    text_bytes: int,
    shortest_frame_us: int,
    events: Spool,
    threads: int,
) -> Remarks:
    spare: list[bytearray] = []
    parse = partial(_parse, _scanner_for(text_bytes), shortest_frame_us, spare)
    remarks = Remarks()
    for parsed, cutter in map_in_order(parse, segments(blocks, spare), threads, threads):
        events.add(parsed.shelves)
        remarks.short_frames += parsed.short_frames
        if cutter:
            remarks.repaired += cutter.repaired
            remarks.lost += cutter.lost
            remarks.after_array += [] if cutter.after_array is None else [cutter.after_array]
    return remarks


def _scanner_for(text_bytes: int) -> _Scanner | None:
    global _bytes_met
    _bytes_met += text_bytes
    if not (automaton := compiled_automaton()):
        return None
    from inferprof.readers.chrome.scanner import scan_events

    return partial(scan_events, automaton)


def compiled_automaton() -> "Automaton | None":
    """None until this process has met enough text."""
    return _automaton() if _bytes_met >= _BYTES_WORTH_COMPILING else None


@cache
def _automaton() -> "Automaton":
    from inferprof.readers.chrome.automaton import Automaton

    return Automaton()


def _parse(
    scanner: _Scanner | None, shortest_frame_us: int, spare: list[bytearray], segment: Segment
) -> _Parsed:
    cutter = None
    if not (events := scanner and scanner(*segment, shortest_frame_us)):
        parser = columns.Parser(shortest_frame_us)
        cutter = Cutter(parser.add)
        cutter.cut(bytes(memoryview(segment.buffer)[: segment.size]))
        events = parser.events()
    spare.append(segment.buffer)
    return events, cutter
