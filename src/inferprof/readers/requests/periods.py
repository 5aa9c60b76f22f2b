"""How long a load generator ran. Throughput is over the time in which any of them did."""

from collections.abc import Iterable, Mapping
from typing import Any

from inferprof.readers.base import Part


def add_period(part: Part, requests: Iterable[Mapping[str, Any]], duration_s: float | None) -> None:
    """Without a `duration_s` of its own, a run counts from its first request to its last."""
    times_ns = [
        time_ns
        for request in requests
        for name in ("arrival_ns", "end_ns")
        if (time_ns := request.get(name)) is not None
    ]
    began_ns = min(times_ns, default=0)
    key = "duration_s" if duration_s else "span_s"
    if duration_s := duration_s or (max(times_ns, default=0) - began_ns) / 1e9:
        part.add("metadata", key=key, value=repr(duration_s))
        # Times that count from 0 are not those of a clock that other runs share.
        if began_s := began_ns / 1e9:
            part.add("metadata", key="period_s", value=repr([began_s, began_s + duration_s]))
