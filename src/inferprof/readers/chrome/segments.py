"""Divides a trace's array of events into segments that can be parsed independently."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from inferprof.errors import InputError
from inferprof.readers.chrome.cutter import boundaries_from_end

SEGMENT_BYTES = 8 * 2**20
"""Each costs some hundred calls into libraries, for which threads take turns at Python's lock."""
MAX_EVENT_BYTES = 32 * 2**20
"""Also the limit on what may stand before or after the array."""

_ARRAY_START = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*\[|"traceEvents"\s*:\s*\[')
_BOUNDARIES_TRIED = 1000
_USUAL_EVENT_BYTES = 2**16


def split_header(blocks: Iterator[bytes]) -> tuple[bytes, bytes]:
    """The text up to the array's opening bracket, and what was read beyond it."""
    text = b""
    for block in blocks:
        text += block
        if start := _ARRAY_START.search(text):
            return text[: start.end()], text[start.end() :]
        if len(text) > MAX_EVENT_BYTES:
            raise InputError(f"no events start in its first {MAX_EVENT_BYTES:,} bytes.")
    raise InputError("it ends before its first event. Record it again.")


class Segment(NamedTuple):
    buffer: bytearray
    size: int
    """The text is this much of the buffer, and starts at an event."""


def segments(blocks: Iterable[bytes], spare: list[bytearray]) -> Iterator[Segment]:
    """Fresh memory is slow to touch, so a buffer that is done with should go back to `spare`."""

    def beginning_with(text: bytes | bytearray) -> Segment:
        buffer = spare.pop() if spare else bytearray()
        buffer[: len(text)] = text
        return Segment(buffer, len(text))

    (buffer, size), block, unbroken = beginning_with(b""), b"", 0
    for block in blocks:
        unbroken = 0 if next(boundaries_from_end(block), None) else unbroken + len(block)
        if unbroken > MAX_EVENT_BYTES:
            raise InputError(f"it has an event over the limit of {MAX_EVENT_BYTES:,} bytes.")
        buffer[size : (size := size + len(block))] = block
        if size >= SEGMENT_BYTES and (cut := _cut(block, desperate=size > 2 * MAX_EVENT_BYTES)):
            yield Segment(buffer, size - len(block) + cut.start() + 1)
            buffer, size = beginning_with(block := block[cut.end() :])
    # The text in which the array closes takes the slower parser, so it is kept short.
    if size > _USUAL_EVENT_BYTES and (cut := _cut(block, desperate=False)):
        yield Segment(buffer, size - len(block) + cut.start() + 1)
        buffer, size = beginning_with(block[cut.end() :])
    yield Segment(buffer, size)


def _cut(block: bytes, *, desperate: bool) -> re.Match[bytes] | None:
    """A boundary that a whole event follows, which shows that it lies in no event's arguments."""
    for _, boundary in zip(range(_BOUNDARIES_TRIED), boundaries_from_end(block), strict=False):
        following = block[boundary.end() : boundary.end() + _USUAL_EVENT_BYTES]
        with suppress(ValueError, RecursionError):
            event, _ = json.JSONDecoder().raw_decode(following.decode(errors="replace"))
            if {"ph", "pid", "tid"} <= event.keys():
                return boundary
    return next(boundaries_from_end(block), None) if desperate else None
