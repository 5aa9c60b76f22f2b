"""When runs took place. Throughput is over the time in which any of them did."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from inferprof.readers.base import Part


def add_period(
    part: Part,
    requests: Iterable[Mapping[str, Any]],
    duration_s: float | None,
    ended_s: float | None = None,
) -> float:
    """Gives when the run ended. What it does not say of itself is taken from its requests."""
    times_ns = [
        time_ns
        for request in requests
        for name in ("arrival_ns", "end_ns")
        if (time_ns := request.get(name)) is not None
    ]
    began_ns = min(times_ns, default=0)
    began_s = ended_s - duration_s if ended_s and duration_s else began_ns / 1e9
    key = "duration_s" if duration_s else "span_s"
    if duration_s := duration_s or (max(times_ns, default=0) - began_ns) / 1e9:
        part.add("metadata", key=key, value=repr(duration_s))
        # Times that count from 0 are not those of a clock that other runs share.
        if began_s:
            part.add("metadata", key="period_s", value=repr([began_s, began_s + duration_s]))
    return began_s + (duration_s or 0)


def gaps_ns(extents_ns: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The start and end of each time between them that none covers."""
    ordered = sorted(extents_ns)
    reached = zip(accumulate((end for _, end in ordered), max), ordered[1:], strict=False)
    return [[since, until] for since, (until, _) in reached if since < until]


def note_pauses(part: Part, extents_ns: Iterable[tuple[int, int]], usual_ns: int = 0) -> None:
    """Recordings that lie over `usual_ns` apart are separate runs, with no throughput between."""
    pauses_ns = [gap for gap in gaps_ns(extents_ns) if gap[1] - gap[0] > usual_ns]
    for pause_ns in pauses_ns:
        part.add("metadata", key="pause_ns", value=repr(pause_ns))
    if pauses_ns:
        message = (
            f"These are {len(pauses_ns) + 1} separate runs, and the figures are of all together. "
            "To pick one, name its files."
        )
        part.warn("several_runs", message, len(pauses_ns) + 1)
