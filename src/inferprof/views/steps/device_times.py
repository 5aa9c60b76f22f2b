"""Each step's window of time, and how busy its device was in it."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.views import Views
from inferprof.views.requests.in_flight import without_requests_ns
from inferprof.views.steps.busy_time import as_columns, blind_spots, busy_times_ns
from inferprof.views.steps.chunks import Chunk, chunks, for_each
from inferprof.views.steps.host_bound import host_bound_starts

_Extents = list[dict[str, Any]]
"""One device's rows of `step_extents`."""


def device_times(views: Views) -> list[dict[str, Any]]:
    extents = views.rows("FROM step_extents ORDER BY rank, device, step")
    by_device = groupby(extents, itemgetter("rank", "device"))
    return [row for _, own in by_device for row in _of_device(views, list(own))]


def _of_device(views: Views, extents: _Extents) -> Iterator[dict[str, Any]]:
    sums = {name: sum(row[name] or 0 for row in extents) for name in ("kernels", "kernel_sum_ns")}
    timed = [row for row in extents if row["first_ns"] is not None]
    times = _times(views, timed) if timed else {}
    yield extents[0] | sums | {"step": None, "draft_ns": None} | times.get(None, {})
    yield from (row | times.get(row["step"], {}) for row in extents if row["step"] is not None)


def _times(views: Views, timed: _Extents) -> dict[int | None, dict[str, Any]]:
    """By step, and under None for the whole span."""
    rank, device = timed[0]["rank"], timed[0]["device"]
    untimed = blind_spots(views, rank, "cause = 'host_bound'")
    span_ns = (
        int(untimed.start_ns.min(initial=min(row["first_ns"] for row in timed))),
        int(untimed.end_ns.max(initial=max(row["last_ns"] for row in timed))),
    )
    steps = [row for row in timed if row["step"] is not None]
    start_ns, end_ns = _windows(views, rank, steps)
    blind = blind_spots(views, rank)

    def measure(chunk: Chunk) -> Integers:
        """Its steps, and last its part of the whole span."""
        from_ns = np.append(start_ns[chunk.steps], max(chunk.from_ns, span_ns[0]))
        to_ns = np.append(end_ns[chunk.steps], min(chunk.to_ns, span_ns[1]))
        return busy_times_ns(views, chunk.where, blind, from_ns, to_ns)

    found = for_each(chunks(views, rank, device, start_ns, _column(steps, "kernels")), measure)
    whole_ns = np.sum([each[-1] for each in found], axis=0)
    return {
        step: {"start_ns": from_ns, "duration_ns": to_ns - from_ns, **as_columns(own_ns)}
        for step, from_ns, to_ns, own_ns in zip(
            [*(row["step"] for row in steps), None],
            [*start_ns.tolist(), span_ns[0]],
            [*end_ns.tolist(), span_ns[1]],
            np.vstack([*(each[:-1] for each in found), whole_ns]).tolist(),
            strict=True,
        )
    }


def _windows(views: Views, rank: int, steps: _Extents) -> tuple[Integers, Integers]:
    """A step runs from its first work to the next step's, so the gap after it is its own."""
    start_ns = _column(steps, "first_ns")
    if not steps:
        return start_ns, start_ns
    # Work that another stream starts early does not end a step that is still computing.
    computed_ns = np.maximum.accumulate(_column(steps, "computed_ns"))
    start_ns[1:] = np.maximum(start_ns[1:], computed_ns[:-1])
    finished_ns = np.maximum(_column(steps, "last_ns"), start_ns)
    end_ns = np.append(start_ns[1:], finished_ns.max())
    skips = np.append(np.diff(_column(steps, "step")) > 1, False)
    # A step whose operators are left out begins when the host begins it.
    untimed_ns = host_bound_starts(views)
    for at, row in enumerate(steps):
        if (next_ns := untimed_ns.get((rank, row["step"] + 1))) is not None:
            end_ns[at], skips[at] = max(next_ns, finished_ns[at]), False
    # The gap after a step is not its own if other steps or a pause in the recording lie in it, or
    # if the server ran out of requests.
    finished_ns = np.minimum(finished_ns, end_ns)
    paused_ns = blind_spots(views, rank, "cause = 'paused'").between(finished_ns, end_ns)
    unclaimed_ns = paused_ns + without_requests_ns(views, finished_ns, end_ns)
    return start_ns, np.where(skips | (unclaimed_ns > 0), finished_ns, end_ns)


def _column(rows: _Extents, name: str) -> Integers:
    return np.array([row[name] for row in rows], np.int64)


def host_step_lengths(views: Views) -> dict[str, Integers]:
    found = views.arrays(
        """SELECT rank, step, start_ns, end_ns, coalesce(start_ns + host_ns, start_ns) AS done_ns
        FROM host_steps WHERE end_ns NOT NULL"""
    )
    rank, step, start_ns, end_ns, done_ns = map(np.asarray, found.values())
    length_ns = end_ns - start_ns - without_requests_ns(views, done_ns, end_ns)
    return {"rank": rank, "step": step, "length_ns": length_ns}
