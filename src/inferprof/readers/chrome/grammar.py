"""The JSON of ordinary trace events, as a table of states by bytes.

The table accepts a run of objects with commas between them. Reading a byte also says in which slot
of the event's row to note its position, so each field's first and last byte are known afterwards.
It accepts only valid JSON, but not all of it: what is unusual is left to the general parser.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FIELDS = ("ph", "cat", "name", "pid", "tid", "id", "ts", "dur", "args")
SLOTS = 32
"""In a row. It is also the bit of an entry that moves on to the next row."""
CLOSING_SLOT, NOT_ASCII_SLOT = 1, SLOTS - 1
CURSOR_SHIFT = 32
DEAD, START = 0, 1
SPACE = b" \t\r\n"

_NOWHERE = 0
_STATE_SHIFT = 8
_CELLS_PER_STATE = 256 + 8
"""With 256, the same byte of all states would compete for a few places in the CPU's cache."""
_DEEPEST_ARRAY = 4
_DIGITS = b"0123456789"
_HEX = _DIGITS + b"abcdefABCDEF"
_AS_WRITTEN = bytes(byte for byte in range(0x20, 0x100) if byte not in b'"\\')

_Value = Callable[[int, int, int, int], None]
"""Adds a value from a state to another, with the slots of its first byte and of its later ones."""


class Transitions(NamedTuple):
    """A reader needs one register: its upper half is a cursor among the slots of all rows.

    Its lower half is the state's place in the table, whose cell for a byte is what to add to it.
    """

    table: NDArray[np.int64]
    start: int


def slots_of(place: int | None) -> tuple[int, int]:
    """For the key in this place: the slots of its value's first byte and of its last.

    A value of one byte has no last.
    """
    return (_NOWHERE, _NOWHERE) if place is None else (2 + 2 * place, 3 + 2 * place)


class States:
    def __init__(self) -> None:
        self.rows = [array("I", [DEAD] * 256)]

    def transitions(self) -> Transitions:
        entries = np.frombuffer(b"".join(self.rows), np.uint32).reshape(-1, 256).astype(np.int64)
        # Such a byte is never the first or the last of a value.
        entries[:, 0x80:] |= NOT_ASCII_SLOT
        # Each distinct entry becomes a state, so that a state knows which slot the cursor is on.
        start = START << _STATE_SHIFT
        is_state = np.bincount(np.append(entries, start)) > 0
        states, numbers = np.flatnonzero(is_state), is_state.cumsum() - 1
        registers = (states % SLOTS << CURSOR_SHIFT) + np.arange(len(states)) * _CELLS_PER_STATE
        leaving = ((states & SLOTS) << CURSOR_SHIFT) - registers
        table = np.zeros((len(states), _CELLS_PER_STATE), np.int64)
        table[:, :256] = registers[numbers][entries[states >> _STATE_SHIFT]] + leaving[:, None]
        return Transitions(table, int(registers[numbers[start]]))

    def _state(self, skips: bytes = b"", slot: int = _NOWHERE) -> int:
        self.rows.append(self.rows[DEAD][:])
        self._on(state := len(self.rows) - 1, skips, state, slot)
        return state

    def _on(self, state: int, read: bytes, to: int, slot: int = _NOWHERE) -> int:
        row, entry = self.rows[state], to << _STATE_SHIFT | slot
        for byte in read:
            row[byte] = entry
        return to

    def _keys(self, start: int, keys: Sequence[str]) -> Iterator[tuple[int | None, int]]:
        """A tree of the keys, which any other key leaves.

        Gives each one's place, or None for the others, and the state before its value.
        """
        other_key = self._state(skips=_AS_WRITTEN)
        yield None, self._colon_after(other_key)
        prefixes: dict[str, int] = {}
        for place, key in enumerate(keys):
            state, spelling = start, '"' + key
            for length, letter in enumerate(spelling, 1):
                if spelling[:length] not in prefixes:
                    self.rows.append(self.rows[other_key][:])
                    prefixes[spelling[:length]] = len(self.rows) - 1
                state = self._on(state, letter.encode(), prefixes[spelling[:length]])
            yield place, self._colon_after(state)

    def _colon_after(self, key: int) -> int:
        return self._on(self._on(key, b'"', self._state(SPACE)), b":", self._state(SPACE))


class Events(States):
    def __init__(self) -> None:
        super().__init__()
        start, key, after_value, after_event = (self._state(skips=SPACE) for _ in range(4))
        self._on(start, b"{", key)
        self._on(after_value, b",", key)
        self._on(after_value, b"}", after_event, CLOSING_SLOT | SLOTS)
        self._on(after_event, b",", start)
        for place, before in self._keys(key, FIELDS):
            value = self._scalar if place is None else self._value_of(FIELDS[place])
            value(before, after_value, *slots_of(place))

    def _value_of(self, field: str) -> _Value:
        if field == "args":
            return partial(self._object, self._argument)
        return self._string if field in ("ph", "cat") else self._string_or_number

    def _argument(self, start: int, end: int, first: int, rest: int) -> None:
        self._nested(_DEEPEST_ARRAY, start, end, first, rest)
        self._object(self._scalar, start, end, first, rest)

    def _object(self, member: _Value, start: int, end: int, first: int, rest: int) -> None:
        opened, key, colon, value, after = (self._state(SPACE, rest) for _ in range(5))
        self._on(start, b"{", opened, first)
        self._string(key, colon, rest, rest)
        self.rows[opened] = self.rows[key][:]
        self._on(opened, SPACE, opened, rest)
        self._on(colon, b":", value, rest)
        self._on(after, b",", key, rest)
        for state in (opened, after):
            self._on(state, b"}", end, rest)
        member(value, after, rest, rest)

    def _nested(self, depth: int, start: int, end: int, first: int, rest: int) -> None:
        """A scalar, or arrays of them to that depth."""
        self._scalar(start, end, first, rest)
        if depth:
            opened, item, after = (self._state(SPACE, rest) for _ in range(3))
            self._on(start, b"[", opened, first)
            self._on(after, b",", item, rest)
            self._on(after, b"]", end, rest)
            self._nested(depth - 1, item, after, rest, rest)
            self.rows[opened] = self.rows[item][:]
            self._on(opened, SPACE, opened, rest)
            self._on(opened, b"]", end, rest)

    def _scalar(self, start: int, end: int, first: int, rest: int) -> None:
        self._string_or_number(start, end, first, rest)
        for word in (b"true", b"false", b"null"):
            state = self._on(start, word[:1], self._state(), first)
            for letter in word[1:-1]:
                state = self._on(state, bytes([letter]), self._state(), rest)
            self._on(state, word[-1:], end, rest)

    def _string_or_number(self, start: int, end: int, first: int, rest: int) -> None:
        self._string(start, end, first, rest)
        self._number(start, end, first, rest)

    def _string(self, start: int, end: int, first: int, rest: int) -> None:
        inside = self._on(start, b'"', self._state(_AS_WRITTEN, rest), first)
        self._on(inside, b'"', end, rest)
        escape = self._on(inside, b"\\", self._state(), rest)
        self._on(escape, b'"\\/bfnrt', inside, rest)
        state = self._on(escape, b"u", self._state(), rest)
        # Surrogates begin with D, and are valid only in pairs.
        for digits in (_HEX.translate(None, b"dD"), _HEX, _HEX):
            state = self._on(state, digits, self._state(), rest)
        self._on(state, _HEX, inside, rest)

    def _number(self, start: int, end: int, first: int, rest: int) -> None:
        """It has no closing byte, so where it may end it takes on the ways out of `end`."""
        zero, whole, fraction, exponent = (self._state() for _ in range(4))
        for state in (zero, whole, fraction, exponent):
            self.rows[state] = self.rows[end][:]
        for state in (whole, fraction, exponent):
            self._on(state, _DIGITS, state, rest)
        minus = self._on(start, b"-", self._state(), first)
        for state, slot in ((start, first), (minus, rest)):
            self._on(state, b"0", zero, slot)
            self._on(state, _DIGITS[1:], whole, slot)
        point, power, signed = (self._state() for _ in range(3))
        for state in (zero, whole):
            self._on(state, b".", point, rest)
        for state in (zero, whole, fraction):
            self._on(state, b"eE", power, rest)
        self._on(point, _DIGITS, fraction, rest)
        self._on(power, b"+-", signed, rest)
        for state in (power, signed):
            self._on(state, _DIGITS, exponent, rest)
