"""Sound trace text as Arrow columns, with no Python object for an event."""

from collections.abc import Container
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, Flags, nullable
from inferprof.readers.chrome import FRAME, OPERATOR, columns
from inferprof.readers.chrome.automaton import LONGEST_TEXT_BYTES, Automaton
from inferprof.readers.chrome.cutter import boundaries_from_end
from inferprof.readers.chrome.grammar import FIELDS
from inferprof.readers.chrome.machine_code import LANES, UNUSUAL_TIME
from inferprof.readers.chrome.marked import Job, Marked
from inferprof.readers.columns.rows import from_arrow, to_arrow

_FINEST_DECIMAL, _NANOSECOND_DECIMAL = pa.decimal128(37, 18), pa.decimal128(19, 3)
_FITTING_DECIMAL = r"^-?\d{1,16}(\.\d{1,18})?([eE][-+]?[01]?\d)?$"
"""Arrow wraps around on more digits, and reads beyond its table of powers on a larger exponent."""
_START, _DURATION, _ARGS = map(FIELDS.index, ("ts", "dur", "args"))
_decode_labels = msgspec.json.Decoder(list[columns.Label]).decode


class _UnusualError(Exception):
    """The text is for the general parser."""


def scan_events(
    automaton: Automaton, text: bytes | bytearray, size: int, shortest_frame_us: int
) -> columns.Events | None:
    """What `Parser` gives for the whole events in `text[:size]`, or None if any is unusual."""
    try:
        with automaton.marking(automaton.of_events, text, *_lanes(text, size)) as marked:
            if marked and not marked.is_ascii():
                text[:size].decode()
            return _events(marked, shortest_frame_us) if marked else None
    except (_UnusualError, ValueError, msgspec.DecodeError):
        return None


def _lanes(text: bytes | bytearray, size: int) -> tuple[list[int], list[int]]:
    """Each lane starts where two events seem to meet, and the lane before it proves that."""
    if size > LONGEST_TEXT_BYTES:
        raise _UnusualError
    starts, closings = [0], []
    for _ in range(LANES - 1):
        between = next(boundaries_from_end(text, starts[-1], starts[-1] + size // LANES), None)
        if not between:
            raise _UnusualError
        closings.append(between.start())
        starts.append(between.end())
    return starts, [*closings, size - 1]


def _events(events: Marked, shortest_frame_us: int) -> columns.Events:
    """Most events are left out, and three fields tell which."""
    *kinds, durations = events.read(*_jobs(events, "ph", "cat"), events.nanoseconds(_DURATION))
    phases, categories = (_Texts(*each) for each in kinds)
    durations_ns, frames = _completed(durations, events, _DURATION), categories.among({FRAME})
    short = frames & (durations_ns != NULL) & (durations_ns < shortest_frame_us * 1000)
    arrows = categories.among(columns.ARROWS) & phases.among(columns.ARROW_PHASES)
    kept = np.flatnonzero(~(short | arrows))

    def table_of(on_shelf: Flags) -> Any:
        marked = events.at(own := kept[on_shelf])
        args = [] if frames[own].all() else [marked.texts(_ARGS)]
        jobs = (marked.nanoseconds(_START), *_jobs(marked, "name", "pid", "tid", "id"), *args)
        starts, *others = marked.read(*jobs)
        texts = others.pop() if args else pa.nulls(len(own), pa.string())
        cells = [
            *(
                phases.arrow(own),
                categories.arrow(own),
                *(_Texts(*each).arrow() for each in others),
            ),
            *(to_arrow(_completed(starts, marked, _START)), to_arrow(durations_ns[own]), texts),
        ]
        return pa.table(cells, columns.NAMES)

    shelves = columns.shelved(frames[kept], categories.among({OPERATOR})[kept], table_of)
    return columns.Events(shelves, int(short.sum()))


def _jobs(events: Marked, *labels: str) -> list[Job]:
    return [events.distinct_texts(FIELDS.index(field)) for field in labels]


class _Texts:
    """A field that has few distinct values. Each is decoded once."""

    def __init__(self, codes: NDArray[np.int32], texts: list[memoryview]) -> None:
        self._codes = codes
        self._labels = _decode_labels(b"[%b]" % b",".join(text or b"null" for text in texts))

    def among(self, wanted: Container[str]) -> Flags:
        return np.array([label in wanted for label in self._labels], bool).take(self._codes)

    def arrow(self, rows: Any = slice(None)) -> Any:
        codes, labels = self._codes[rows], self._labels.copy()
        if None in labels:
            labels[absent := labels.index(None)] = ""
            indices = nullable(codes, codes != absent)
        else:
            indices = pa.array(codes)
        return pa.DictionaryArray.from_arrays(indices, columns.spelled(labels), safe=False)


def _completed(times_ns: Integers, events: Marked, field: int) -> Integers:
    if len(unusual := np.flatnonzero(times_ns == UNUSUAL_TIME)):
        events = events.at(unusual)
        times_ns[unusual] = from_arrow(_rounded(*events.read(events.texts(field))))
    return times_ns


def _rounded(texts: Any) -> Any:
    is_quoted = (np.frombuffer(texts.buffers()[2], np.uint8) == ord('"')).any()
    numbers = pc.ascii_trim(texts, '"') if is_quoted else texts
    doubles = numbers.cast(pa.float64())
    microseconds = doubles.to_numpy(zero_copy_only=False)
    known = len(doubles) - doubles.null_count
    # The general parser takes a time in quotes as a decimal.
    if not is_quoted and np.count_nonzero(np.abs(microseconds) < columns.EXACT_DOUBLE_US) == known:
        return columns.from_doubles(microseconds)
    if np.count_nonzero(np.abs(microseconds) < columns.LATEST_US) < known:
        raise _UnusualError
    if not pc.all(pc.match_substring_regex(numbers, _FITTING_DECIMAL)).as_py():
        raise _UnusualError
    rounded = pc.round(numbers.cast(_FINEST_DECIMAL), 3).cast(_NANOSECOND_DECIMAL)
    return rounded.view(pa.decimal128(19, 0)).cast(pa.int64())
