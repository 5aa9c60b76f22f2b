"""Finds the fields of trace events by the grammar's table."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.readers.chrome import grammar
from inferprof.readers.chrome.machine_code import LANES, PADDING_BYTES, Loops
from inferprof.readers.chrome.marked import Marked, address

LONGEST_TEXT_BYTES = 2**24
_SHORTEST_EVENT_BYTES = len('{"":0}')


class Automaton:
    """Threads may share it."""

    def __init__(self) -> None:
        self._loops, self.of_events = Loops(), grammar.Events().transitions()
        self._of_thread = threading.local()

    def mark(
        self, table: NDArray[np.uint32], text: Any, starts: Sequence[int], closings: Sequence[int]
    ) -> Marked | None:
        """None unless each lane holds whole events, from its start to its closing brace.

        All lanes are read as far as the longest, and the text must go on for PADDING_BYTES more.
        """
        length = max(closing + 1 - start for start, closing in zip(starts, closings, strict=True))
        last_start = len(text) - PADDING_BYTES - length
        assert len(starts) == LANES and all(0 <= start <= last_start for start in starts)
        lanes, room = self._memory(length)
        content = np.frombuffer(text, np.uint8)
        self._loops.mark(length, *map(address, (table, *(content[at:] for at in starts), *lanes)))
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
