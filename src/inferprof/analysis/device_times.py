"""Each device's work, timed as a whole and step by step: what `ranks` and `steps` stand on."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from inferprof.analysis.iterations import idle_ns
from inferprof.analysis.portions import Portion, for_each, portions
from inferprof.analysis.timeline import as_times, blind_spots, filling_ns
from inferprof.capture.intervals import Integers
from inferprof.capture.store import Capture, setup_free

Row = dict[str, Any]

_BY_STEP = """
    WITH by_kind AS (
        SELECT rank, device, step, kind, count(*) AS count, sum(duration_ns) AS sum_ns,
            min(start_ns) AS from_ns, max(start_ns + duration_ns) AS to_ns
        FROM kernels GROUP BY ALL)
    SELECT rank, device, step, sum(if(kind = 'memory', 0, count))::BIGINT AS kernels,
        sum(if(kind = 'memory', 0, sum_ns))::BIGINT AS kernel_sum_ns,
        min(from_ns) AS first_ns, max(to_ns) AS last_ns,
        coalesce(max(to_ns) FILTER (kind = 'compute'), first_ns) AS computed_ns
    FROM by_kind GROUP BY rank, device, step ORDER BY rank, device, step"""


class DeviceTimes(NamedTuple):
    """Rows of `kernels` and, where their starts are recorded, of the timeline's TIME_COLUMNS."""

    whole: Row
    """With `kernel_sum_us` and `span_us`."""
    steps: dict[int, Row]
    """With `start_us` and `duration_us`."""


@setup_free
def device_times(capture: Capture) -> dict[tuple[int, int | None], DeviceTimes]:
    """By rank and device, for those with any work. Use it through `capture.once`."""
    by_device = defaultdict(list)
    for row in capture.rows(_BY_STEP):
        by_device[row["rank"], row["device"]].append(row)
    return {device: _times(capture, rows) for device, rows in by_device.items()}


def _times(capture: Capture, by_step: list[Row]) -> DeviceTimes:
    kernels = sum(row["kernels"] for row in by_step)
    sum_us = sum(row["kernel_sum_ns"] or 0 for row in by_step) / 1000
    times = DeviceTimes(
        {"kernels": kernels, "kernel_sum_us": sum_us if kernels else None},
        {row["step"]: {"kernels": row["kernels"]} for row in by_step if row["step"] is not None},
    )
    if timed := [row for row in by_step if row["first_ns"] is not None]:
        _add_times(capture, timed, times)
    return times


def _add_times(capture: Capture, timed: list[Row], times: DeviceTimes) -> None:
    rank, device = timed[0]["rank"], timed[0]["device"]
    span_ns = min(row["first_ns"] for row in timed), max(row["last_ns"] for row in timed)
    steps = [row for row in timed if row["step"] is not None]
    start_ns, end_ns = _windows(capture, rank, steps)
    blind = blind_spots(capture, rank)

    def measure(portion: Portion) -> Integers:
        """Its steps, and last its part of the whole span."""
        from_ns = np.append(start_ns[portion.steps], max(portion.from_ns, span_ns[0]))
        to_ns = np.append(end_ns[portion.steps], min(portion.to_ns, span_ns[1]))
        return filling_ns(capture, portion.where, blind, from_ns, to_ns)

    found = for_each(portions(capture, rank, device, start_ns, _column(steps, "kernels")), measure)
    in_steps_ns = np.concatenate([each[:-1] for each in found]).tolist()
    whole_ns = np.sum([each[-1] for each in found], axis=0).tolist()
    times.whole.update(as_times(whole_ns), span_us=(span_ns[1] - span_ns[0]) / 1000)
    for row, from_ns, to_ns, own_ns in zip(
        steps, start_ns.tolist(), end_ns.tolist(), in_steps_ns, strict=True
    ):
        start_us, duration_us = (from_ns - capture.origin_ns) / 1000, (to_ns - from_ns) / 1000
        times.steps[row["step"]].update(
            as_times(own_ns), start_us=start_us, duration_us=duration_us
        )


def _windows(capture: Capture, rank: int, steps: list[Row]) -> tuple[Integers, Integers]:
    """A step runs from its first work to the next step's, so the gap after it is its own."""
    start_ns = _column(steps, "first_ns")
    if not steps:
        return start_ns, start_ns
    # Work that another stream starts early does not end a step that is still computing.
    computed_ns = np.maximum.accumulate(_column(steps, "computed_ns"))
    start_ns[1:] = np.maximum(start_ns[1:], computed_ns[:-1])
    finished_ns = np.maximum(_column(steps, "last_ns"), start_ns)
    end_ns = np.append(start_ns[1:], finished_ns.max())
    # The gap after a step is not its own if other steps or a pause in the recording lie in it, or
    # if the server ran out of requests.
    finished_ns = np.minimum(finished_ns, end_ns)
    skips = np.append(np.diff(_column(steps, "step")) > 1, False)
    paused_ns = blind_spots(capture, rank, "cause = 'paused'").between(finished_ns, end_ns)
    unclaimed_ns = paused_ns + idle_ns(capture, finished_ns, end_ns)
    return start_ns, np.where(skips | (unclaimed_ns > 0), finished_ns, end_ns)


def _column(rows: list[Row], name: str) -> Integers:
    return np.array([row[name] for row in rows], np.int64)
