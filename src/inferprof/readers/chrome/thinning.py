"""Cuts short Python frames out of a trace's text as it is read. They are most of one with stacks.

One writer spells all frames alike but for their names and numbers, so they are quick to tell. Any
frame that is spelled otherwise stays, and the scanner leaves it out.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inferprof.readers.chrome import FRAME
from inferprof.readers.chrome.frame_code import END, MOST_DIGITS, NAME, NOTHING, TELLING_BYTE
from inferprof.readers.chrome.llvm import VECTOR_BYTES
from inferprof.readers.chrome.machine_code import Loops
from inferprof.readers.chrome.marked import address
from inferprof.readers.files import Fill

_SAMPLE_BYTES = 2**12
_ANY_NUMBER, _ANY_DECIMALS = 10**MOST_DIGITS, 1000
"""With further decimals, a short duration could be rounded to one that is not."""
# From the brace that closes the event before. `~` is any white space, and `#` a number.
_USUAL_FRAME = (
    rf'(\}},~\{{~"ph":~"X",~"cat":~"{FRAME}",~"name":~")[^"\\]*'
    r'(",~"pid":~#,~"tid":~#,~"ts":~#,~"dur":~)(#)'
    r'(,~"args":~\{~"[A-Za-z ]+":~#(?:,~"[A-Za-z ]+":~#)*~\}~)(?=\})'
)
_FRAMES = re.compile(
    _USUAL_FRAME.replace("~", r"[ \t\r\n]*").replace("#", r"\d+(?:\.\d+)?").encode()
)
_DIGITS = re.compile(rb"\d+")


class _Spelling(NamedTuple):
    """A frame's text, with a 0 for each run of digits."""

    to_name: bytes
    to_duration: bytes
    duration: bytes
    rest: bytes

    def pieces(self, shortest_us: int) -> Iterator[tuple[bytes, int]]:
        """Each literal, with what follows it."""
        yield self.to_name, NAME
        *literals, last = b"".join(self[1:]).split(b"0")
        whole = self.to_duration.count(b"0")
        limits = {whole: shortest_us} | (
            {whole + 1: _ANY_DECIMALS} if b"." in self.duration else {}
        )
        yield from ((each, limits.get(place, _ANY_NUMBER)) for place, each in enumerate(literals))
        yield last + b"}", END


class Thinning:
    """A `Fill` that gives less text than the one that it is made of."""

    def __init__(self, fill: Fill, loops: Loops, shortest_us: int) -> None:
        assert shortest_us > END
        self._fill, self._loops, self._shortest_us = fill, loops, shortest_us
        self._pieces, self._telling = np.zeros(0, np.uint8), 0
        self.frames = 0
        """How many it has cut out."""

    def __call__(self, buffer: bytearray, at: int) -> int:
        size = self._fill(buffer, at)
        if not self._telling:
            self._learn(buffer[max(at, at + size - _SAMPLE_BYTES) : at + size])
        if not self._telling:
            return size
        text, state = np.frombuffer(buffer, np.uint8, size, at), np.zeros(3, np.int64)
        self._loops.thin(address(text), size, address(self._pieces), self._telling, address(state))
        size, cuts, _ = state.tolist()
        self.frames += cuts
        self._telling *= cuts > 0
        return int(size)

    def _learn(self, sample: bytearray) -> None:
        found = (each.groups() for each in _FRAMES.finditer(bytes(sample)))
        spellings = Counter(
            _Spelling(*(_DIGITS.sub(b"0", part) for part in each)) for each in found
        )
        for spelling, _ in spellings.most_common(1):
            packed = (_packed(*piece) for piece in spelling.pieces(self._shortest_us))
            self._pieces = np.frombuffer(b"".join(packed), np.uint8)
            self._telling = spelling.to_name.index(TELLING_BYTE)


def _packed(literal: bytes, follows: int) -> bytes:
    parts = [literal[at : at + VECTOR_BYTES] for at in range(0, len(literal), VECTOR_BYTES)]
    then = [*[NOTHING] * (len(parts) - 1), follows]
    return b"".join(
        struct.pack(f"={VECTOR_BYTES}sQQ", part, len(part), each)
        for part, each in zip(parts, then, strict=True)
    )
