"""Finds keys in many args at once, by a table of states as the scanner finds fields.

The args are valid JSON already, so this table only follows strings and brackets.
"""

from functools import cache
from typing import Any

import numpy as np

from inferprof.readers.chrome import grammar
from inferprof.readers.chrome.automaton import LONGEST_TEXT_BYTES, Automaton
from inferprof.readers.chrome.machine_code import LANES

_DEEPEST = 4
_ANY = bytes(range(256))


def skim(automaton: Automaton, args: Any, keys: tuple[str, ...]) -> list[Any] | None:
    """For each key, the JSON text of its value in each of the args. None if any is unusual."""
    # There is room for the texts of so many keys, and the table takes a letter for a byte.
    if len(keys) > len(grammar.FIELDS) or not "".join(keys).isascii():
        return None
    offsets = np.frombuffer(args.buffers()[1], np.int32)[args.offset :][: len(args) + 1]
    edges = offsets[np.searchsorted(offsets, np.linspace(offsets[0], offsets[-1], LANES + 1))]
    if not np.diff(edges).all() or offsets[-1] > LONGEST_TEXT_BYTES:
        return None
    text, lanes = args.buffers()[2], (edges[:-1].tolist(), (edges[1:] - 1).tolist())
    with automaton.marking(_transitions(keys), text, *lanes) as marked:
        if not marked or len(marked) != len(args):
            return None
        return marked.read(*map(marked.texts, range(len(keys))))


@cache
def _transitions(keys: tuple[str, ...]) -> grammar.Transitions:
    return _Objects(keys).transitions()


class _Objects(grammar.States):
    """A run of objects with nothing between them. None is empty, and no key has an escape."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        super().__init__()
        self._start, key, self._after_value = (self._state(grammar.SPACE) for _ in range(3))
        self._on(self._start, b"{", key)
        self._on(self._after_value, b",", key)
        self._on(self._after_value, b"}", self._start, grammar.CLOSING_SLOT | grammar.SLOTS)
        for place, before in self._keys(key, keys):
            self._value(before, *grammar.slots_of(place))

    def _value(self, start: int, first: int, rest: int) -> None:
        bare = self._state(_ANY, rest)
        for byte in grammar.SPACE + b",}":
            self.rows[bare][byte] = self.rows[self._after_value][byte]
        self._on(start, _ANY.translate(None, grammar.SPACE), bare, first)
        self._opening(start, self._after_value, first, rest, _DEEPEST)

    def _opening(self, start: int, end: int, first: int, rest: int, depth: int) -> None:
        """A string, or brackets around anything to that depth."""
        inside = self._on(start, b'"', self._state(_ANY, rest), first)
        self._on(inside, b'"', end, rest)
        self._on(self._on(inside, b"\\", self._state(), rest), _ANY, inside, rest)
        within = self._on(start, b"[{", self._state(_ANY, rest) if depth else grammar.DEAD, first)
        if depth:
            self._on(within, b"]}", end, rest)
            self._opening(within, within, rest, rest, depth - 1)
