"""Sound trace text as Arrow columns, with no Python object for an event."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from inferprof.readers.chrome import FRAME, columns
from inferprof.readers.chrome.automaton import LONGEST_TEXT_BYTES, Automaton, Marked
from inferprof.readers.chrome.cutter import boundaries_from_end
from inferprof.readers.chrome.grammar import FIELDS
from inferprof.readers.chrome.machine_code import LANES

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
        return _events(_marked(automaton, text), shortest_frame_us)
    except (_UnusualError, ValueError, msgspec.DecodeError):
        return None


def _marked(automaton: Automaton, text: bytes) -> Marked:
    """Each lane starts where two events seem to meet, and the lane before it proves that."""
    if len(text) > LONGEST_TEXT_BYTES:
        raise _UnusualError
    starts, closings = [0], []
    for _ in range(LANES - 1):
        between = next(boundaries_from_end(text, starts[-1], starts[-1] + len(text) // LANES), None)
        if not between:
            raise _UnusualError
        closings.append(between.start())
        starts.append(between.end())
    if not (
        events := automaton.mark(automaton.of_events, text, starts, [*closings, len(text) - 1])
    ):
        raise _UnusualError
    return events


def _events(events: Marked, shortest_frame_us: int) -> columns.Events:
    """Most events are left out, and three fields tell which."""
    *kinds, durations = _texts(events, "ph", "cat", "dur")
    (phases, categories), durations_ns = map(_labels, kinds), _nanoseconds(durations)
    frames = columns.is_in(categories, {FRAME})
    short = frames & (durations_ns.fill_null(0).to_numpy() < shortest_frame_us * 1000)
    arrows = columns.is_in(categories, columns.ARROWS) & columns.is_in(phases, columns.ARROW_PHASES)
    kept = np.flatnonzero(~(short | arrows))

    def table_of(on_shelf: NDArray[np.bool_]) -> Any:
        own = kept[on_shelf]
        marked = events.at(own)
        if frames[own].all():
            marked.forget(FIELDS.index("args"))
        *labels, ids, starts, args = _texts(marked, "name", "pid", "tid", "id", "ts", "args")
        cells = [
            *(phases.take(own), categories.take(own), *map(_labels, labels)),
            *(_labels(ids).dictionary_decode(), _nanoseconds(starts), durations_ns.take(own), args),
        ]
        return pa.table(cells, columns.NAMES)

    return columns.Events(columns.shelved(categories.take(kept), table_of), int(short.sum()))


def _texts(events: Marked, *fields: str) -> list[Any]:
    return events.texts(*map(FIELDS.index, fields))


def _labels(texts: Any) -> Any:
    """Each distinct value is decoded once."""
    coded = texts.dictionary_encode()
    distinct = _decode_labels(f"[{','.join(coded.dictionary.to_pylist())}]")
    return pa.DictionaryArray.from_arrays(coded.indices, columns.spelled(distinct))


def _nanoseconds(texts: Any) -> Any:
    is_quoted = (np.frombuffer(texts.buffers()[2], np.uint8) == ord('"')).any()
    numbers = pc.ascii_trim(texts, '"') if is_quoted else texts
    doubles = numbers.cast(pa.float64())
    microseconds = doubles.to_numpy(zero_copy_only=False)
    known = len(doubles) - doubles.null_count
    if np.count_nonzero(np.abs(microseconds) < columns.EXACT_DOUBLE_US) == known:
        return columns.from_doubles(microseconds)
    if np.count_nonzero(np.abs(microseconds) < columns.LATEST_US) < known:
        raise _UnusualError
    rounded = pc.round(numbers.cast(_FINEST_DECIMAL), 3).cast(_NANOSECOND_DECIMAL)
    return rounded.view(pa.decimal128(19, 0)).cast(pa.int64())
