"""Finds the fields of trace events by the grammar's table."""

import math
import mmap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.readers.chrome import grammar
from inferprof.readers.chrome.machine_code import LANES, PADDING_BYTES, Loops
from inferprof.readers.chrome.marked import Marked, address

LONGEST_TEXT_BYTES = 2**24
_SHORTEST_EVENT_BYTES = len('{"":0}')


class _Memory:
    """For lanes of up to `capacity` bytes. Little of it is ever touched."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, [0] * LANES
        rows = capacity // _SHORTEST_EVENT_BYTES + 2
        self.lanes = _untouched(np.int32, LANES, rows, grammar.SLOTS)
        self.room = _untouched(np.uint8, len(grammar.FIELDS), LANES * capacity)
        self._text = _untouched(np.uint8, LONGEST_TEXT_BYTES + capacity + PADDING_BYTES)

    def clear(self) -> None:
        for lane, used in zip(self.lanes, self.used, strict=True):
            lane[: used + 1] = 0

    def padded(self, text: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
        """The text, and anything after it up to that size."""
        if len(text) >= size:
            return text
        self._text[: len(text)] = text
        return self._text


class Automaton:
    """Threads may share it."""

    def __init__(self) -> None:
        self.loops, self.of_events = Loops(), grammar.Events().transitions()
        self._spare: SimpleQueue[_Memory] = SimpleQueue()
        """Fresh memory is slow to touch."""

    @contextmanager
    def marking(
        self, states: grammar.Transitions, text: Any, starts: Sequence[int], closings: Sequence[int]
    ) -> Iterator[Marked | None]:
        """Gives None unless each lane holds whole events, from its start to its closing brace."""
        length = max(closing + 1 - start for start, closing in zip(starts, closings, strict=True))
        # The machine code checks nothing, and reads all lanes as far as the longest.
        assert len(starts) == LANES and 0 <= min(starts) <= max(starts) <= LONGEST_TEXT_BYTES
        try:
            memory = self._memory_for(length)
        except OSError:  # Under `ulimit -v` or strict overcommit, untouched memory counts too.
            yield None
            return
        content = memory.padded(np.frombuffer(text, np.uint8), max(starts) + length + PADDING_BYTES)
        texts = (content[start:] for start in starts)
        cursors = (lane * memory.lanes[0].size << grammar.CURSOR_SHIFT for lane in range(LANES))
        registers = (states.start + cursor for cursor in cursors)
        self.loops.mark(length, *map(address, (states.table, memory.lanes, *texts)), *registers)
        yield self._found(memory, content, starts, closings)
        memory.clear()
        self._spare.put(memory)

    def _memory_for(self, lane_bytes: int) -> _Memory:
        with suppress(Empty):
            if (memory := self._spare.get_nowait()).capacity >= lane_bytes:
                return memory
        return _Memory(2 * lane_bytes)

    def _found(
        self,
        memory: _Memory,
        text: NDArray[np.uint8],
        starts: Sequence[int],
        closings: Sequence[int],
    ) -> Marked | None:
        closed = memory.lanes[:, :, grammar.CLOSING_SLOT]
        memory.used = used = [bisect_left(each, True, key=_is_zero) for each in closed]
        numbers = []
        for lane, (start, closing) in enumerate(zip(starts, closings, strict=True)):
            last = bisect_left(closed[lane], closing - start, hi=used[lane])
            if closed[lane, last] != closing - start or last == used[lane]:
                return None
            numbers.append(lane * closed.shape[1] + np.arange(last + 1, dtype=np.int32))
        lane_starts = np.repeat(np.array(starts, np.int32), [len(each) for each in numbers])
        rows = memory.lanes.reshape(-1, grammar.SLOTS)
        return Marked(self.loops, text, memory.room, rows, np.concatenate(numbers), lane_starts)


def _untouched(kind: type[np.generic], *shape: int) -> NDArray[Any]:
    """Zeros. NumPy's own would take a huge page for each place that is touched."""
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(kind).itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, kind).reshape(shape)


def _is_zero(position: int) -> bool:
    return bool(position == 0)
