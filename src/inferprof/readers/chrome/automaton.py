"""Finds the fields of trace events by the grammar's table, and copies them into columns."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.readers.chrome import grammar
from inferprof.readers.chrome.machine_code import LANES, Loops

LONGEST_TEXT_BYTES = 2**24
_SHORTEST_EVENT_BYTES = len('{"":0}')


@dataclass(frozen=True)
class Marked:
    """Some events of a text. It holds until this thread marks another text."""

    loops: Loops
    text: NDArray[np.uint8]
    room: NDArray[np.uint8]
    """For each field, as many bytes as the lanes have."""
    rows: NDArray[np.int32]
    """By row and slot: a position in the row's lane, or 0 for a field that is absent."""
    numbers: NDArray[np.int32]
    """Each event's row."""
    lane_starts: NDArray[np.int32]

    def at(self, places: NDArray[np.intp]) -> "Marked":
        return replace(self, numbers=self.numbers[places], lane_starts=self.lane_starts[places])

    def forget(self, field: int) -> None:
        first, last = grammar.slots_of(field)
        self.rows[self.numbers, first : last + 1] = 0

    def texts(self, *fields: int) -> list[Any]:
        """For each field, by its place in the grammar, its JSON text in each event, or null."""
        count = len(self.numbers)
        slots = np.array([grammar.slots_of(field)[0] for field in fields], np.int32)
        outputs = self.room[: len(fields)]
        addresses = np.array([output.ctypes.data for output in outputs], np.uintp)
        offsets = np.zeros((len(fields), count + 1), np.int32)
        arrays = (self.text, self.rows, self.numbers, self.lane_starts, slots, addresses, offsets)
        self.loops.copy(count, len(fields), *(each.ctypes.data for each in arrays))
        present = np.packbits(offsets[:, 1:] > offsets[:, :-1], axis=1, bitorder="little")
        return [
            pa.StringArray.from_buffers(
                count, *map(pa.py_buffer, (ends, output[: ends[-1]].copy(), valid))
            )
            for ends, output, valid in zip(offsets, outputs, present, strict=True)
        ]


class Automaton:
    """Threads may share it."""

    def __init__(self) -> None:
        self._loops, self.of_events = Loops(), grammar.Events().transitions()
        self._of_thread = threading.local()

    def mark(
        self, table: NDArray[np.uint32], text: Any, starts: Sequence[int], closings: Sequence[int]
    ) -> Marked | None:
        """None unless each lane holds whole events, from its start to its closing brace."""
        length = max(closing + 1 - start for start, closing in zip(starts, closings, strict=True))
        assert len(starts) == LANES and all(0 <= at <= len(text) - length for at in starts)
        lanes, room = self._memory(length)
        content = np.frombuffer(text, np.uint8)
        self._loops.mark(
            length,
            table.ctypes.data,
            *(content.ctypes.data + start for start in starts),
            *(lane.ctypes.data for lane in lanes),
        )
        closed = lanes[:, :, grammar.CLOSING_SLOT]
        self._of_thread.used = used = [bisect_left(each, True, key=_is_zero) for each in closed]
        numbers = []
        for lane, (start, closing) in enumerate(zip(starts, closings, strict=True)):
            last = bisect_left(closed[lane], closing - start, hi=used[lane])
            if closed[lane, last] != closing - start or last == used[lane]:
                return None
            numbers.append(lane * lanes.shape[1] + np.arange(last + 1, dtype=np.int32))
        lane_starts = np.repeat(np.array(starts, np.int32), [len(each) for each in numbers])
        rows = lanes.reshape(-1, grammar.SLOTS)
        return Marked(self._loops, content, room, rows, np.concatenate(numbers), lane_starts)

    def _memory(self, lane_bytes: int) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
        """Empty rows, and room. Fresh memory is slow to touch, and little of this ever is."""
        kept = self._of_thread
        if getattr(kept, "capacity", 0) < lane_bytes:
            kept.capacity, kept.used = 2 * lane_bytes, [0] * LANES
            rows = kept.capacity // _SHORTEST_EVENT_BYTES + 2
            kept.lanes = np.zeros((LANES, rows, grammar.SLOTS), np.int32)
            kept.room = np.empty((len(grammar.FIELDS), LANES * kept.capacity), np.uint8)
        for lane, used in zip(kept.lanes, kept.used, strict=True):
            lane[: used + 1] = 0
        return kept.lanes, kept.room


def _is_zero(position: int) -> bool:
    return bool(position == 0)
