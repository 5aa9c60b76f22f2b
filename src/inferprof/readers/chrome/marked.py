"""Reads the fields of events whose places in a text are known."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.readers.chrome import grammar
from inferprof.readers.chrome.machine_code import Loops


class Job(NamedTuple):
    loop: str
    field: int
    arrays: tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
    result: Callable[[], Any]


@dataclass(frozen=True)
class Marked:
    """Some events of a text. It holds within `Automaton.marking`.

    A field is given by its place in the grammar.
    """

    loops: Loops
    text: NDArray[np.uint8]
    room: NDArray[np.uint8]
    """For each field, as many bytes as the lanes have."""
    rows: NDArray[np.int32]
    """By row and slot: a position in the row's lane, or 0 for a field that is absent."""
    numbers: NDArray[np.int32]
    """Each event's row."""
    lane_starts: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, places: Integers) -> "Marked":
        return replace(self, numbers=self.numbers[places], lane_starts=self.lane_starts[places])

    def is_ascii(self) -> bool:
        return not self.rows[:, grammar.NOT_ASCII_SLOT][self.numbers].any()

    def read(self, *jobs: Job) -> list[Any]:
        """Their results. They run together, as fetching events from memory is most of the time."""
        listed = [
            [self.loops.jobs[job.loop], grammar.slots_of(job.field)[0], *map(address, job.arrays)]
            for job in jobs
        ]
        arrays = (np.array(listed, np.uintp), self.text, self.rows, self.numbers, self.lane_starts)
        self.loops.run(len(self), len(jobs), *map(address, arrays))
        return [job.result() for job in jobs]

    def texts(self, field: int) -> Job:
        """For its JSON text in each event, or null."""
        output, offsets = self.room[field], np.zeros(len(self) + 1, np.int32)

        def result() -> Any:
            present = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
            buffers = map(pa.py_buffer, (offsets, output[: offsets[-1]].copy(), present))
            return pa.StringArray.from_buffers(len(self), *buffers)

        return Job("copy", field, (output, offsets, offsets), result)

    def distinct_texts(self, field: int) -> Job:
        """For each event's place among them, and for them. An absent field's text is empty."""
        buckets = np.zeros(2 ** (2 * len(self)).bit_length(), np.int32)
        codes, words = np.empty(len(self), np.int32), np.empty((len(self) + 1, 3), np.int64)
        words[0] = 0, len(buckets) - 1, 0

        def result() -> tuple[NDArray[np.int32], list[memoryview]]:
            text, base, found = self.text.data, address(self.text), words[1 : 1 + words[0, 0]]
            return codes, [text[at - base : at - base + size] for at, size, _ in found.tolist()]

        return Job("intern", field, (codes, buckets, words), result)

    def nanoseconds(self, field: int) -> Job:
        times = np.empty(len(self), np.int64)
        return Job("nanoseconds", field, (times, times, times), lambda: times)


def address(array: Any) -> int:
    return int(array.ctypes.data)
