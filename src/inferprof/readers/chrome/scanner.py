"""Sound trace text as Arrow columns, with no Python object for an event."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from inferprof.readers.chrome import FRAME, columns, grammar
from inferprof.readers.chrome.automaton import LANES, Automaton
from inferprof.readers.chrome.cutter import boundaries_from_end

_LONGEST_TEXT_BYTES = 2**24
_LAST_ASCII = 127
_FINEST_DECIMAL, _NANOSECOND_DECIMAL = pa.decimal128(37, 18), pa.decimal128(19, 3)
_decode_labels = msgspec.json.Decoder(list[columns.Label]).decode


class _UnusualError(Exception):
    """The text is for the general parser."""


def scan_events(automaton: Automaton, text: bytes, shortest_frame_us: int) -> columns.Events | None:
    """What `Parser` gives for these whole events, or None if anything in them is unusual."""
    try:
        if np.frombuffer(text, np.uint8).max() > _LAST_ASCII:  # `isascii` would hold Python's lock
            text.decode()
        return _events(_tokens(automaton, text), shortest_frame_us)
    except (_UnusualError, ValueError, msgspec.DecodeError):
        return None


def _tokens(automaton: Automaton, text: bytes) -> "_Tokens":
    """Each lane starts where two events seem to meet, and the lane before it proves that."""
    if len(text) > _LONGEST_TEXT_BYTES:
        raise _UnusualError
    starts, closings = [0], []
    for _ in range(LANES - 1):
        between = next(boundaries_from_end(text, starts[-1], starts[-1] + len(text) // LANES), None)
        if not between:
            raise _UnusualError
        closings.append(between.start())
        starts.append(between.end())
    closings.append(len(text) - 1)
    lanes = automaton.rows(text, starts, len(text) - starts[-1])
    counts = [
        np.flatnonzero(rows[:, grammar.CLOSING_SLOT] == closing - start).item() + 1
        for rows, start, closing in zip(lanes, starts, closings, strict=True)
    ]
    slots = np.empty((grammar.USED_SLOTS, sum(counts)), np.int32)
    proved = [rows[:count, : len(slots)].T for rows, count in zip(lanes, counts, strict=True)]
    np.concatenate(proved, axis=1, out=slots)
    return _Tokens(text, slots, np.repeat(np.array(starts, np.int32), counts))


@dataclass(frozen=True)
class _Tokens:
    """The JSON text of each event's fields."""

    whole: bytes
    slots: NDArray[np.int32]
    """By slot and event: a position in the event's lane, or 0 for a field that is absent."""
    lane_starts: NDArray[np.int32]

    def where(self, wanted: NDArray[np.bool_]) -> "_Tokens":
        chosen = np.flatnonzero(wanted)
        return _Tokens(self.whole, self.slots.take(chosen, axis=1), self.lane_starts[chosen])

    def text(self, field: str, among: NDArray[np.bool_] | bool = True) -> Any:
        """An array in which the values alternate with what lies between them needs no copy."""
        first, last = self.slots[grammar.FIRST_SLOT[field] :][:2]
        present = (first != 0) & among
        begins, ends = first + self.lane_starts, np.maximum(first, last) + self.lane_starts + 1
        offsets = np.zeros(2 * np.count_nonzero(present) + 1, np.int32)
        offsets[1::2], offsets[2::2] = begins[present], ends[present]
        buffers = map(pa.py_buffer, (offsets, self.whole))
        both = pa.StringArray.from_buffers(len(offsets) - 1, *buffers)
        if len(offsets) > 2 * len(present):
            return both.take(np.arange(1, len(offsets), 2))
        return both.take(pa.array(2 * present.cumsum() - 1, mask=~present))

    def labels(self, field: str) -> Any:
        """Each distinct value is decoded once."""
        coded = self.text(field).dictionary_encode()
        distinct = _decode_labels(f"[{','.join(coded.dictionary.to_pylist())}]")
        return pa.DictionaryArray.from_arrays(coded.indices, columns.spelled(distinct))

    def nanoseconds(self, field: str) -> Any:
        numbers = pc.ascii_trim(self.text(field), '"')
        doubles = numbers.cast(pa.float64())
        microseconds = doubles.to_numpy(zero_copy_only=False)
        if np.count_nonzero(np.abs(microseconds) < columns.EXACT_DOUBLE_US) == (
            known := len(doubles) - doubles.null_count
        ):
            return columns.from_doubles(microseconds)
        if np.count_nonzero(np.abs(microseconds) < columns.LATEST_US) < known:
            raise _UnusualError
        rounded = pc.round(numbers.cast(_FINEST_DECIMAL), 3).cast(_NANOSECOND_DECIMAL)
        return rounded.view(pa.decimal128(19, 0)).cast(pa.int64())


def _events(tokens: _Tokens, shortest_frame_us: int) -> columns.Events:
    phases, categories = tokens.labels("ph"), tokens.labels("cat")
    durations_ns = tokens.nanoseconds("dur")
    frames = columns.is_in(categories, {FRAME})
    short = frames & (durations_ns.fill_null(0).to_numpy() < shortest_frame_us * 1000)
    arrows = columns.is_in(categories, columns.ARROWS) & columns.is_in(phases, columns.ARROW_PHASES)
    wanted = ~(short | arrows)
    tokens, mask = tokens.where(wanted), pa.array(wanted)
    cells = {field: tokens.labels(field) for field in ("name", "pid", "tid")} | {
        "ph": phases.filter(mask),
        "cat": categories.filter(mask),
        "id": tokens.labels("id").dictionary_decode(),
        "start_ns": tokens.nanoseconds("ts"),
        "duration_ns": durations_ns.filter(mask),
        "args": tokens.text("args", ~frames[wanted]),
    }
    return columns.Events(pa.table(cells).select(columns.NAMES), int(short.sum()))
