"""Each device's steps as columns, with what filled them. No chip or model changes these."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferprof.analysis.ledger.accounts import Times, column
from inferprof.analysis.ledger.breakdown import Breakdown, breakdown
from inferprof.analysis.ledger.host import host_of
from inferprof.analysis.ledger.intervals import Intervals, summed
from inferprof.capture.intervals import Integers
from inferprof.capture.schema import PHASES
from inferprof.views import Views, cached_per_capture
from inferprof.views.steps.rows import TimedStep, timed_steps

StageTimes = list[tuple[str | None, Times]]


class DeviceSteps(NamedTuple):
    """Those of known length, in time order."""

    rank: int
    device: int | None
    place: Integers
    """In `timed_steps`."""
    step: Integers
    phase: Integers
    """The place in PHASES."""
    compute_us: Times
    filled: Breakdown | StageTimes
    """By the host's stages, where no kernels time the steps."""


@cached_per_capture
def device_steps(views: Views) -> list[DeviceSteps]:
    steps = timed_steps(views)
    timed = (at for at, step in enumerate(steps) if step["duration_us"] is not None)
    places = defaultdict(list)
    for at in sorted(timed, key=lambda at: (steps[at]["start_us"], steps[at]["duration_us"])):
        places[steps[at]["rank"], steps[at]["device"], steps[at]["busy_us"] is None].append(at)
    return [_columns(views, [steps[at] for at in own], own) for own in places.values()]


def _columns(views: Views, steps: Sequence[TimedStep], places: Sequence[int]) -> DeviceSteps:
    start_ns, length_ns = (
        np.rint(1000 * column(steps, name)).astype(np.int64) for name in ("start_us", "duration_us")
    )
    start_ns += views.capture.origin_ns
    first, windows = steps[0], Intervals(start_ns, start_ns + length_ns, np.arange(len(steps)))
    return DeviceSteps(
        first["rank"],
        first["device"],
        np.array(places),
        np.array([step["step"] for step in steps]),
        np.array([PHASES.index(step["phase"]) for step in steps]),
        column(steps, "compute_us"),
        _stage_times(views, first["rank"], windows)
        if first["busy_us"] is None
        else breakdown(views, steps, windows),
    )


def _stage_times(views: Views, rank: int, windows: Intervals) -> StageTimes:
    host = host_of(views)
    pieces, step = host.activity(rank).cut_by(windows)
    times_ns = summed(pieces.label, step, pieces.length_ns, (len(host.names), len(windows.label)))
    return list(zip(host.names, times_ns, strict=True))
