"""What filled each step on one device, whatever the chip: classes of compute, and idle time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.analysis.ledger.accounts import (
    ALREADY_LAUNCHED,
    OTHER_DEVICE,
    OTHER_STAGE,
    Account,
    Entries,
    Kind,
    Times,
    column,
)
from inferprof.analysis.ledger.host import host_of
from inferprof.analysis.ledger.intervals import Intervals, summed
from inferprof.analysis.ledger.pipeline import turns_of_other_stages
from inferprof.capture.database import literal, on_device
from inferprof.capture.intervals import Coverage, Integers
from inferprof.views import Views, per_capture
from inferprof.views.steps.busy_time import blind_spots
from inferprof.views.steps.chunks import Chunk, chunks, for_each
from inferprof.views.steps.rows import TimedStep

# Work that was launched this long before the device fell idle could have been ready in time.
LAUNCH_LATENCY_NS = 10_000
_Work = Mapping[str, NDArray[Any]]


class Breakdown(NamedTuple):
    """Nanoseconds in each step, which add up to its length."""

    compute_ns: dict[str, Times]
    """By class. Time that kernels share goes to the one that began first."""
    other_ns: list[tuple[Account, Times]]
    hidden: Integers
    """Rows of start, end and hidden length, for the compute kernels that began under another."""


def breakdown(views: Views, steps: Sequence[TimedStep], windows: Intervals) -> Breakdown:
    rank, device = steps[0]["rank"], steps[0]["device"]
    classes, host = _classes(views), host_of(views)
    activity, blind = host.activity(rank), blind_spots(views, rank)
    elsewhere = blind | _work_of_other_devices(views, rank, device)
    not_the_hosts = elsewhere | turns_of_other_stages(views, rank)

    def measure(chunk: Chunk) -> tuple[Times, Times, Integers]:
        own, work = windows[chunk.steps].numbered(), _work(views, chunk.where, classes)
        compute, gaps = _compute_and_gaps(work, own)
        pieces, step = compute.cut_by(own)
        code, shape = work["class"][pieces.label].astype(np.int64), (len(classes), len(own.label))
        compute_ns = summed(code, step, pieces.length_ns, shape)
        pieces, step = activity.cut_by(_outside(own, not_the_hosts))
        launched_ns, shape = gaps[gaps.label].within(pieces), (len(host.names), len(own.label))
        waited_ns = summed(pieces.label, step, gaps.within(pieces) - launched_ns, shape)
        ready_ns = np.bincount(step, launched_ns, len(own.label))
        whole_ns, here_ns = (
            np.bincount(kept.label, gaps.within(kept), len(own.label))
            for kept in (_outside(own, blind), _outside(own, elsewhere))
        )
        staged_ns = here_ns - waited_ns.sum(axis=0) - ready_ns
        idle_ns = np.vstack((waited_ns, ready_ns, whole_ns - here_ns, staged_ns))
        return compute_ns, idle_ns, _hidden(work, compute, chunk)

    kernels = [step["kernels"] or 0 for step in steps]
    found = for_each(chunks(views, rank, device, windows.start_ns, kernels), measure)
    compute_ns, idle_ns, hidden = (np.hstack(each) for each in zip(*found, strict=True))
    idle_parts = (
        Account(Kind.IDLE, name)
        for name in (*host.names, ALREADY_LAUNCHED, OTHER_DEVICE, OTHER_STAGE)
    )
    idle = dict(zip(idle_parts, idle_ns, strict=True))
    return Breakdown(
        dict(zip(classes, compute_ns, strict=True)),
        list(_not_computing(steps, windows, idle)),
        hidden,
    )


@per_capture
def _classes(views: Views) -> list[str]:
    found = views.rows("SELECT DISTINCT class FROM kernel_groups")
    return sorted({row["class"] or "other" for row in found})


@per_capture
def _ranks_with_several_devices(views: Views) -> set[int]:
    found = views.rows("SELECT rank FROM devices GROUP BY rank HAVING count(DISTINCT device) > 1")
    return {row["rank"] for row in found}


def _work_of_other_devices(views: Views, rank: int, device: int | None) -> Coverage:
    if rank not in _ranks_with_several_devices(views):
        return Coverage(*np.zeros((2, 0), np.int64))
    found = views.arrays(
        f"""SELECT start_ns, start_ns + duration_ns AS end_ns FROM kernels
        WHERE rank = {rank} AND ({on_device(rank, device)}) IS NOT true AND end_ns NOT NULL"""
    )
    return Coverage(found["start_ns"], found["end_ns"])


def _work(views: Views, where: str, classes: Sequence[str]) -> _Work:
    return views.arrays(
        f"""SELECT start_ns, start_ns + duration_ns AS end_ns,
            coalesce(launch_ns, start_ns) AS launch_ns, kind = 'compute' AS computes,
            enum_code(coalesce(class, 'other')::ENUM({", ".join(map(literal, classes))})) AS class
        FROM kernels WHERE {where}"""
    )


def _compute_and_gaps(work: _Work, windows: Intervals) -> tuple[Intervals, Intervals]:
    """Compute by its row, and gaps by whether the work that ends them was launched in time."""
    start_ns, end_ns, rows = work["start_ns"], work["end_ns"], np.flatnonzero(work["computes"])
    compute = busy = Intervals.first_come(start_ns, end_ns, np.arange(len(start_ns)))
    if len(rows) < len(start_ns):
        compute = Intervals.first_come(start_ns[rows], end_ns[rows], rows)
    # An instant of work may bound a window, so the time before and after all work counts too.
    from_ns = np.append(windows.start_ns[0], busy.end_ns)
    to_ns = np.append(busy.start_ns, windows.end_ns[-1])
    launched = np.append(work["launch_ns"][busy.label] + LAUNCH_LATENCY_NS <= from_ns[:-1], False)
    return compute, Intervals(from_ns, to_ns, launched).not_empty()


def _hidden(work: _Work, compute: Intervals, chunk: Chunk) -> Integers:
    start_ns, end_ns = work["start_ns"], work["end_ns"]
    hidden_ns = (end_ns - start_ns) * work["computes"]
    hidden_ns[compute.label] -= compute.length_ns
    rows = np.flatnonzero(hidden_ns)
    rows = rows[(chunk.from_ns <= start_ns[rows]) & (start_ns[rows] < chunk.to_ns)]
    return np.stack((start_ns[rows], end_ns[rows], hidden_ns[rows]))


def _outside(windows: Intervals, left_out: Coverage) -> Intervals:
    start_ns = np.append(windows.start_ns[0], left_out.end_ns)
    end_ns = np.append(left_out.start_ns, windows.end_ns[-1])
    return windows.cut_by(Intervals(start_ns, end_ns, start_ns).not_empty())[0]


def _not_computing(
    steps: Sequence[TimedStep], windows: Intervals, idle: dict[Account, Times]
) -> Entries:
    busy_ns, compute_ns, exposed_ns = (
        np.rint(1000 * column(steps, f"{name}_us"))
        for name in ("busy", "compute", "exposed_communication")
    )
    yield Account(Kind.COMMUNICATION), exposed_ns
    yield Account(Kind.COPIES), busy_ns - compute_ns - exposed_ns
    known = np.array([step["idle_us"] is not None for step in steps])
    yield from ((part, times_ns * known) for part, times_ns in idle.items())
    yield Account(Kind.UNRECORDED), windows.length_ns - busy_ns - sum(idle.values()) * known
