"""Cuts a long run of JSON events into small arrays that parse, whatever its layout."""

import re
from collections.abc import Callable, Iterator

import msgspec

from inferprof.readers.chrome import repair

_BETWEEN_EVENTS = re.compile(repair.BETWEEN_EVENTS.pattern.encode())
_BAD_PIECE = (msgspec.MsgspecError, ValueError, ArithmeticError, RecursionError)
# The objects made from this much text fit a core's own cache, which halves the time to parse.
_PIECE_BYTES = 96 * 2**10


class Cutter:
    """Cuts where two events seem to meet, and lets `parse` prove it.

    A cut inside a string or a nested value cannot parse. A piece that does not parse, for that
    reason or for damage, is gone through event by event.
    """

    def __init__(self, parse: Callable[[bytes], None]) -> None:
        self._parse = parse
        self.after_array: bytes | None = None
        """The text that follows the array's closing bracket, once that has been met."""
        self.repaired = 0
        self.lost = 0

    def cut(self, text: bytes, piece_bytes: int = _PIECE_BYTES) -> None:
        """`text` starts at an event."""
        start = stop = 0
        # What is left over at least doubles each time, so that a long event costs linear time.
        while (stop := stop + max(piece_bytes, stop - start)) < len(text):
            if between := next(boundaries_from_end(text, start, stop), None):
                try:
                    self._parse_text(memoryview(text)[start : between.start() + 1])
                    start = between.end()
                except _BAD_PIECE:
                    start = stop - len(self._salvage(text[start:stop], final=False))
            if self.after_array is not None:
                self.after_array += text[stop:]
                return
        self._finish(text[start:])

    def _finish(self, events: bytes) -> None:
        try:
            self._parse_text(events)
        except _BAD_PIECE:
            self._salvage(events, final=True)

    def _parse_text(self, events: bytes | memoryview) -> None:
        array = b"".join((b"[", events, b"]"))
        if not array.isascii():
            array.decode()  # the parser does not check the text that it skips
        self._parse(array)

    def _salvage(self, pending: bytes, *, final: bool) -> bytes:
        """Returns the end of the text that is still to be read."""
        found = repair.salvage(pending.decode(errors="surrogateescape"), final=final)
        self.repaired += found.repaired
        self.lost += found.lost
        self._parse_halving(found.events)
        rest = found.rest.encode(errors="surrogateescape")
        self.after_array = rest if found.closed else None
        return rest

    def _parse_halving(self, events: list[bytes]) -> None:
        """Leaves out events that are JSON but have, say, a list for a time."""
        try:
            self._parse_text(b",".join(events))
        except _BAD_PIECE:
            if len(events) == 1:
                self.lost += 1
            else:
                self._parse_halving(events[: len(events) // 2])
                self._parse_halving(events[len(events) // 2 :])


def boundaries_from_end(
    text: bytes | bytearray, start: int = 0, stop: int | None = None
) -> Iterator[re.Match[bytes]]:
    """The places where two events seem to meet, the last first."""
    position = stop = len(text) if stop is None else stop
    while (position := text.rfind(b"}", start, position)) >= 0:
        if match := _BETWEEN_EVENTS.match(text, position, stop):
            yield match
