"""JSON arrays of trace events as Arrow columns, with times exact to the nanosecond."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.capture.lookups import Flags
from inferprof.readers.chrome import FRAME, OPERATOR
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.storing import TEXT

# Kineto's launch arrows repeat what correlation ids say.
ARROWS, ARROW_PHASES = frozenset({"ac2g", "async", "fwdbwd"}), frozenset("stf")
LATEST_US = 2**62 // 1000
EXACT_DOUBLE_US = 2**43
"""Below this, a double tells nanoseconds apart."""
REPEATED = ("ph", "cat", "name", "pid", "tid", "id")
"""The columns that have few distinct values, and so a dictionary."""
NAMES = (*REPEATED, "start_ns", "duration_ns", "args")
_KINDS = (*[TEXT] * len(REPEATED), pa.int64(), pa.int64(), pa.string())
_NO_EVENTS = pa.schema(zip(NAMES, _KINDS, strict=True)).empty_table()
_ROWS_PER_BATCH = 4096
_HALF_A_NANOSECOND_US = Decimal("0.0005")

Label = str | int | float | None
_Double = Annotated[float, msgspec.Meta(gt=-EXACT_DOUBLE_US, lt=EXACT_DOUBLE_US)]


class Shelf(NamedTuple):
    table: Any
    places: NDArray[np.int64]
    """Of its rows in the text. Frames count among themselves, and all other events together."""


@dataclass(frozen=True)
class Events:
    shelves: list[Shelf]
    """The Python frames, which have no args, the operators and the rest. Arrows are left out."""
    short_frames: int
    """How many were left out."""


def shelved(frames: Flags, operators: Flags, table_of: Callable[[Flags], Any]) -> list[Shelf]:
    places = np.where(frames, frames.cumsum(), (~frames).cumsum()) - 1
    return [
        Shelf(table_of(each) if each.any() else _NO_EVENTS, places[each])
        for each in (frames, operators, ~(frames | operators))
    ]


class _Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: Label = None
    pid: Label = None
    tid: Label = None
    id: Label = None
    ts: _Double | None = None
    dur: _Double | None = None
    args: msgspec.Raw = msgspec.Raw()


class _ExactEvent(_Event):
    ts: Decimal | None = None  # type: ignore[assignment]
    dur: Decimal | None = None  # type: ignore[assignment]


_decode = msgspec.json.Decoder(list[_Event]).decode
_decode_exactly = msgspec.json.Decoder(list[_ExactEvent]).decode


class Parser:
    """Takes times as doubles, which is fast, until a trace shows that it needs decimals."""

    def __init__(self, shortest_frame_us: int = 0) -> None:
        self._shortest_frame_us = shortest_frame_us
        self._exact = False
        self._short_frames = 0
        self._pending: list[Any] = []
        self._batches: list[Any] = []

    def add(self, array: bytes) -> None:
        """Raises, and adds nothing, if the text is not an array of events."""
        decoded = [
            e for e in self._decode(array) if e.cat not in ARROWS or e.ph not in ARROW_PHASES
        ]
        # What counts is the duration once it is rounded, as in the scanner.
        least = self._shortest_frame_us - _HALF_A_NANOSECOND_US
        shortest_us = least if self._exact else float(least)
        kept = [e for e in decoded if e.cat != FRAME or e.dur is None or e.dur >= shortest_us]
        self._short_frames += len(decoded) - len(kept)
        self._pending += kept
        if len(self._pending) >= _ROWS_PER_BATCH:
            self._flush()

    def events(self) -> Events:
        self._flush()
        table = pa.Table.from_batches(self._batches)
        categories = Labels.of(table["cat"])
        shelves = shelved(categories.among(FRAME), categories.among(OPERATOR), table.filter)
        return Events(shelves, self._short_frames)

    def _decode(self, array: bytes) -> list[Any]:
        if self._exact:
            return _decode_exactly(array)
        with suppress(msgspec.ValidationError):
            return _decode(array)
        decoded = _decode_exactly(array)
        self._flush()
        self._exact = True
        return decoded

    def _flush(self) -> None:
        events, self._pending = self._pending, []

        def cells(field: str) -> list[Any]:
            return list(map(attrgetter(field), events))

        nanoseconds = _from_decimals if self._exact else from_doubles
        arrays = [
            *(spelled(cells(field)).dictionary_encode() for field in REPEATED),
            nanoseconds(cells("ts")),
            nanoseconds(cells("dur")),
            raw([b"" if event.cat == FRAME else event.args for event in events]),
        ]
        self._batches.append(pa.record_batch(arrays, names=NAMES))


def spelled(labels: Sequence[Label]) -> Any:
    with suppress(pa.ArrowException):
        return pa.array(labels, pa.string())
    spellings = {label: _spelling(label) for label in set(labels)}
    return pa.array(list(map(spellings.get, labels)), pa.string())


def _spelling(label: Label) -> str | None:
    """1.0 equals 1, so they must be spelled alike, whichever comes first."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return None if label is None else str(label)


def raw(texts: list[Any]) -> Any:
    """Null where there is no text."""
    lengths = np.fromiter(map(len, texts), np.int32, len(texts))
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    valid = np.packbits(lengths > 0, bitorder="little")
    return pa.StringArray.from_buffers(
        len(texts), *map(pa.py_buffer, (offsets, b"".join(texts), valid))
    )


def from_doubles(microseconds: Any) -> Any:
    # Such a time is under 2**53 nanoseconds, which a double holds exactly.
    fraction, whole = np.modf(np.asarray(microseconds, np.float64))
    # Half a nanosecond goes to the even one as a decimal's does, whatever error its double has.
    nanoseconds = np.rint(np.round(fraction * 1000, 6))
    return pa.array(whole * 1000 + nanoseconds, pa.int64(), from_pandas=True)


def _from_decimals(microseconds: list[Decimal | None]) -> Any:
    possible = [
        round(t * 1000) if t is not None and t.is_finite() and t.copy_abs() <= LATEST_US else None
        for t in microseconds
    ]
    return pa.array(possible, pa.int64())
