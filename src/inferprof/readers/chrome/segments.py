"""Divides a trace's array of events into segments that can be parsed independently."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from inferprof.errors import InputError
from inferprof.readers.chrome.cutter import boundaries_from_end
from inferprof.readers.files import BLOCK_BYTES, Fill

SEGMENT_BYTES = 8 * 2**20
"""Each costs some hundred calls into libraries, for which threads take turns at Python's lock."""
MAX_EVENT_BYTES = 32 * 2**20
"""Also the limit on what may stand before or after the array."""

EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_ARRAY_START = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*\[|" + EVENTS_KEY.pattern)
_BOUNDARIES_TRIED = 1000
_USUAL_EVENT_BYTES = 2**16


class Segment(NamedTuple):
    buffer: bytearray
    size: int
    """The text is this much of the buffer, and starts at an event."""


def split_header(fill: Fill) -> tuple[bytes, bytes]:
    """The text up to the array's opening bracket, and what was read beyond it."""
    buffer, size = bytearray(), 0
    while count := fill(buffer, size):
        if start := _ARRAY_START.search(buffer, 0, size := size + count):
            return bytes(buffer[: start.end()]), bytes(buffer[start.end() : size])
        if size > MAX_EVENT_BYTES:
            raise InputError(f"no events start in its first {MAX_EVENT_BYTES:,} bytes.")
    raise InputError("it ends before its first event. Record it again.")


def segments(first: bytes, fill: Fill, spare: list[bytearray]) -> Iterator[Segment]:
    """Fresh memory is slow to touch, so a buffer that is done with should go back to `spare`."""
    buffer, size = bytearray(first), len(first)

    def cut_off() -> Iterator[Segment]:
        nonlocal buffer, size
        if cut := _cut(buffer, max(size - BLOCK_BYTES, 0), size):
            whole, rest = Segment(buffer, cut.start() + 1), buffer[cut.end() : size]
            buffer, size = spare.pop() if spare else bytearray(), len(rest)
            buffer[:size] = rest
            yield whole

    unbroken = 0 if any(boundaries_from_end(first)) else len(first)
    while count := fill(buffer, size):
        size += count
        unbroken = 0 if any(boundaries_from_end(buffer, size - count, size)) else unbroken + count
        if unbroken > MAX_EVENT_BYTES:
            raise InputError(f"it has an event over the limit of {MAX_EVENT_BYTES:,} bytes.")
        if size >= SEGMENT_BYTES:
            yield from cut_off()
    # The text in which the array closes takes the slower parser, so it is kept short.
    if size > _USUAL_EVENT_BYTES:
        yield from cut_off()
    yield Segment(buffer, size)


def _cut(text: bytearray, start: int, stop: int) -> re.Match[bytes] | None:
    """A boundary that a whole event follows, which shows that it lies in no event's arguments."""
    for boundary in islice(boundaries_from_end(text, start, stop), _BOUNDARIES_TRIED):
        following = text[boundary.end() : min(boundary.end() + _USUAL_EVENT_BYTES, stop)]
        with suppress(ValueError, RecursionError):
            event, _ = json.JSONDecoder().raw_decode(following.decode(errors="replace"))
            if {"ph", "pid", "tid"} <= event.keys():
                return boundary
    is_desperate = stop > 2 * MAX_EVENT_BYTES
    return next(boundaries_from_end(text, start, stop), None) if is_desperate else None
