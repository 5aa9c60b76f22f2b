"""What a profiler recorded of a GPU and its host. The ids of spans are those in `spans`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags
from inferprof.readers.base import Part
from inferprof.readers.chrome.arguments import ArgsOf, no_args
from inferprof.readers.columns.gathering import fetched
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Rows, from_arrow, name_columns
from inferprof.readers.kernels.marks import written_ranges
from inferprof.readers.kernels.spans import Spans, refuse_overflow

_ARGS_PER_FETCH = 2**15


@dataclass(frozen=True)
class DeviceWork(Rows):
    id: Integers
    rank: Integers
    device: Integers
    stream: Integers
    name: Labels
    is_copy: Flags
    start_ns: Integers
    duration_ns: Integers
    correlation: Integers
    blocks: Integers
    bytes: Integers
    process_group: Labels

    @property
    def end_ns(self) -> Integers:
        return self.start_ns + self.duration_ns


@dataclass(frozen=True)
class Calls(Spans):
    """To the runtime or the driver."""

    correlation: Integers


@dataclass(frozen=True)
class Waits(Rows):
    rank: Integers
    kind: Labels
    """As in `edges`."""
    start_ns: Integers
    duration_ns: Integers
    correlation: Integers
    device: Integers
    stream: Integers
    event_stream: Integers
    event_correlation: Integers
    """For a wait on an event, these are of its recording."""


@dataclass(frozen=True)
class Activity:
    work: DeviceWork
    calls: Calls
    operators: Spans
    ranges: Spans
    """At least those that `written_ranges` would give, and no other Python frames."""
    waits: Waits | None = None
    span_args: ArgsOf = no_args
    kernel_args: ArgsOf = no_args
    """Both have Kineto's keys."""


def activity_in_sql(part: Part, waits: str | None = None) -> Activity:
    """From the scratch views `device_work`, `api_calls` and `operators`, which also has `args`.

    Spans must be written already.
    """
    activity = Activity(
        fetched(DeviceWork, part, "FROM device_work"),
        fetched(Calls, part, "SELECT *, 'api' AS category FROM api_calls"),
        fetched(Spans, part, "FROM operators"),
        written_ranges(part),
        fetched(Waits, part, waits) if waits else None,
        span_args=partial(_operators_args, part),
    )
    for spans in (activity.calls, activity.operators, activity.ranges):
        refuse_overflow(spans)
    return activity


def _operators_args(part: Part, ids: Integers) -> Iterator[tuple[Integers, Any]]:
    name_columns(part, "wanted", {"id": ids})
    result = part.db.sql("SELECT id, args FROM operators SEMI JOIN wanted USING (id)")
    for batch in result.to_arrow_reader(_ARGS_PER_FETCH):
        yield from_arrow(batch["id"]), batch["args"]
