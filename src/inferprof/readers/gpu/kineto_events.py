"""Sorts Kineto's events into spans and what linking needs."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, Flags
from inferprof.capture.step_marks import STEP_RANGE
from inferprof.errors import InputError
from inferprof.readers.chrome import FRAME
from inferprof.readers.chrome.arguments import (
    Kind,
    numbers_by,
    read_arguments,
    text,
    whole,
    whole_number,
)
from inferprof.readers.chrome.scan import Trace
from inferprof.readers.columns.gathering import Gathering
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import filled, picked, whole_numbers
from inferprof.readers.gpu.activity import Activity, Calls, DeviceWork, Waits
from inferprof.readers.gpu.names import ROCM_COPY
from inferprof.readers.kernels.collectives import KV_TRANSFER, KV_WORDS
from inferprof.readers.kernels.marks import MARKING_FRAME
from inferprof.readers.kernels.spans import Spans

RankOf = Callable[[Labels], Integers]
"""For each event, by its pid."""

# Each with its spelling of 2021.
_KERNELS = ("kernel", "Kernel")
_COPIES = ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")
_API_CALLS = ("cuda_runtime", "cuda_driver", "Runtime", "xpu_runtime", "xpu_driver")
_SPAN_CATEGORIES = {
    **dict.fromkeys(("cpu_op", "Operator"), "operator"),
    **dict.fromkeys(_API_CALLS, "api"),
    "user_annotation": "range",
    FRAME: "python",
}
CATEGORIES = (*_KERNELS, *_COPIES, *_SPAN_CATEGORIES)
_WAITS = {
    "Stream Wait Event": "stream_wait",
    "Event Sync": "event_sync",
    "Stream Sync": "stream_sync",
    "Context Sync": "device_sync",
}
_LONGEST_WAIT_AFTER_ZERO_NS = 10**9


def _blocks(grid: Any) -> int | None:
    sizes = [whole_number(size) for size in grid[:3]] if isinstance(grid, list) else []
    known = [size for size in sizes if size is not None]
    return math.prod(known) if len(known) == 3 else None


_OF_DEVICE_WORK: dict[str, Kind] = {
    **dict.fromkeys(("device", "stream", "correlation", "bytes"), whole),
    "grid": numbers_by(_blocks),
    "Process Group Name": text,
}
_OF_WAITS = dict.fromkeys(
    ("correlation", "device", "stream", "wait_on_stream", "wait_on_cuda_event_record_corr_id"),
    whole,
)


@dataclass(frozen=True)
class _Events(Spans):
    process: Labels


class KinetoEvents:
    def __init__(self, trace: Trace, rank_of: RankOf) -> None:
        self._trace, self._rank_of = trace, rank_of
        self._earliest_ns = _earliest_start(trace)

    def activity(self, keep: Callable[[Spans], object] = id) -> tuple[Activity, int]:
        """With the number of kernels that have no time or no rank.

        `keep` gets all spans, some at a time, with the columns of `spans`.
        """
        work, calls, waits = Gathering[DeviceWork](), Gathering[Calls](), Gathering[_Events]()
        operators, ranges = Gathering[Spans](), Gathering[Spans]()
        listed = 0
        for piece, (events, listed_here) in enumerate(self._timed()):
            listed += listed_here
            # The first piece gives the columns even if none has rows.
            if (on_device := events.category.among(*_KERNELS, *_COPIES)).any() or not piece:
                work.add(self._device_work(events[on_device]))
            waits.add(events[events.category.among("cuda_sync")])
            keep(events := _as_spans(events))
            spans = Spans.among(events)
            if (are_calls := spans.category.among("api")).any() or not piece:
                calls.add(self._calls(spans[are_calls]))
            operators.add(spans[spans.category.among("operator")])
            ranges.add(spans[_tell_of_steps(spans)])
        rows = (work.rows(), calls.rows(), operators.rows(), ranges.rows())
        args_of = self._trace.events.args_of
        return Activity(*rows, self._waits(waits.rows()), args_of, args_of), listed - len(rows[0])

    def _timed(self) -> Iterator[tuple[_Events, int]]:
        """The events that can be used, under Kineto's categories, and the kernels listed."""
        names = ("n", "ph", "cat", "name", "pid", "tid", "start_ns", "duration_ns")
        for (
            ids,
            phase,
            category,
            name,
            pid,
            tid,
            start_ns,
            duration_ns,
        ) in self._trace.events.columns(*names):
            rank, is_complete = self._rank_of(pid), phase.among("X")
            lasts = (duration_ns != NULL) | category.among(*_API_CALLS)
            usable = (is_complete | category.among("cuda_sync")) & lasts
            usable &= (rank != NULL) & (start_ns >= self._earliest_ns)
            times = (start_ns + self._trace.base_ns, np.maximum(duration_ns, 0))
            events = _Events(
                ids, rank, tid, name.but("unknown", ~name.known), category, *times, pid
            )[usable]
            if (events.end_ns < events.start_ns).any():
                raise InputError(
                    f"{self._trace.path} has values that make no sense: a time overflows."
                )
            yield events, int((is_complete & category.among(*_KERNELS, *_COPIES)).sum())

    def _calls(self, spans: Spans) -> Calls:
        (found,) = read_arguments(self._trace.events.args_of, spans.id, {"correlation": whole})
        return Calls(**vars(spans), correlation=found)

    def _device_work(self, events: _Events) -> DeviceWork:
        device, stream, correlation, size, blocks, group = read_arguments(
            self._trace.events.args_of, events.id, _OF_DEVICE_WORK
        )
        return DeviceWork(
            id=events.id,
            rank=events.rank,
            device=filled(device, _last_numbers(events.process)),
            stream=filled(stream, _last_numbers(events.thread)),
            name=events.name,
            is_copy=events.category.among(*_COPIES) | events.name.match(ROCM_COPY),
            start_ns=events.start_ns,
            duration_ns=events.duration_ns,
            correlation=correlation,
            blocks=blocks,
            bytes=size,
            process_group=group,
        )

    def _waits(self, events: _Events) -> Waits | None:
        if not len(events):
            return None
        correlation, device, stream, event_stream, event_correlation = read_arguments(
            self._trace.events.args_of, events.id, _OF_WAITS
        )
        return Waits(
            rank=events.rank,
            kind=events.name.mapped(_WAITS.get),
            start_ns=events.start_ns,
            duration_ns=events.duration_ns,
            correlation=correlation,
            device=device,
            stream=stream,
            event_stream=np.where(event_stream == -1, NULL, event_stream),
            event_correlation=event_correlation,
        )


def _earliest_start(trace: Trace) -> int:
    """The writer turns a time that it lacks into 0, which would stretch the trace over months."""
    starts_ns = (
        start_ns[phase.among("X") & (start_ns > 0)]
        for phase, start_ns in trace.events.columns("ph", "start_ns")
    )
    first_ns = min((each.min() for each in starts_ns if len(each)), default=0)
    return 1 if first_ns >= _LONGEST_WAIT_AFTER_ZERO_NS else NULL + 1


def _as_spans(events: _Events) -> _Events:
    category = events.category.mapped(_SPAN_CATEGORIES.get)
    # Until 2022, ranges were filed as operators.
    if (are_operators := category.among("operator")).any():
        category = category.but("range", are_operators & events.name.match(STEP_RANGE))
    if (may_move := category.among("range", "python")).any():
        may_move &= events.name.match("|".join(KV_WORDS))
    if may_move.any():
        category = category.but("kv_transfer", may_move & events.name.match(KV_TRANSFER))
    return replace(events, category=category)[category.known]


def _tell_of_steps(spans: Spans) -> Flags:
    telling = spans.category.among("range", "kv_transfer")
    if (frames := spans.category.among("python")).any():
        telling |= frames & spans.name.match(MARKING_FRAME)
    return telling


def _last_numbers(labels: Labels) -> Integers:
    found = (re.search(r"(?<![0-9])[0-9]{1,19}$", word) for word in labels.words.to_pylist())
    return picked(whole_numbers(int(each[0]) if each else None for each in found), labels.codes)
