"""What filled each step on one device, whatever the chip: classes of compute, and idle time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.analysis.ledger.host import Host
from inferprof.analysis.ledger.parts import ALREADY_LAUNCHED, Entries, Kind, Part, Times
from inferprof.analysis.ledger.stretches import Stretches, summed
from inferprof.analysis.portions import Portion, for_each, portions
from inferprof.analysis.step_work import Step
from inferprof.analysis.tallies import tallies
from inferprof.analysis.timeline import blind_spots
from inferprof.capture.database import literal
from inferprof.capture.intervals import Coverage, Integers
from inferprof.capture.store import Capture, setup_free

# Work that was launched this long before the device fell idle could have been ready in time.
_LAUNCH_LATENCY_NS = 10_000
_Work = Mapping[str, NDArray[Any]]


class Occupancy(NamedTuple):
    """Nanoseconds in each step, which add up to its length."""

    compute_ns: dict[str, Times]
    """By class. Time that kernels share goes to the one that began first."""
    other_ns: list[tuple[Part, Times]]
    hidden: Integers
    """Rows of start, end and hidden length, for the compute kernels that began under another."""


def occupancy(capture: Capture, steps: Sequence[Step], windows: Stretches) -> Occupancy:
    rank, device = steps[0]["rank"], steps[0]["device"]
    classes, host = capture.once(_classes), capture.once(Host)
    activity, blind = host.activity(rank), blind_spots(capture, rank)

    def measure(portion: Portion) -> tuple[Times, Times, Integers]:
        own, work = windows[portion.steps].numbered(), _work(capture, portion.where, classes)
        compute, gaps = _compute_and_gaps(work, own)
        pieces, step = compute.cut_by(own)
        code, shape = work["class"][pieces.label].astype(np.int64), (len(classes), len(own.label))
        compute_ns = summed(code, step, pieces.length_ns, shape)
        pieces, step = activity.cut_by(_recorded(own, blind))
        launched_ns, shape = gaps[gaps.label].within(pieces), (len(host.names), len(own.label))
        waited_ns = summed(pieces.label, step, gaps.within(pieces) - launched_ns, shape)
        idle_ns = np.vstack((waited_ns, summed(pieces.label, step, launched_ns, shape).sum(axis=0)))
        return compute_ns, idle_ns, _hidden(work, compute, portion)

    kernels = [step["kernels"] for step in steps]
    found = for_each(portions(capture, rank, device, windows.start_ns, kernels), measure)
    compute_ns, idle_ns, hidden = (np.hstack(each) for each in zip(*found, strict=True))
    idle_parts = (Part(Kind.IDLE, name) for name in (*host.names, ALREADY_LAUNCHED))
    idle = dict(zip(idle_parts, idle_ns, strict=True))
    return Occupancy(
        dict(zip(classes, compute_ns, strict=True)),
        list(_not_computing(steps, windows, idle)),
        hidden,
    )


@setup_free
def _classes(capture: Capture) -> list[str]:
    found = capture.rows(f"SELECT DISTINCT class FROM ({capture.once(tallies)})")
    return sorted({row["class"] or "other" for row in found})


def _work(capture: Capture, where: str, classes: Sequence[str]) -> _Work:
    return capture.arrays(
        f"""SELECT start_ns, start_ns + duration_ns AS end_ns,
            coalesce(launch_ns, start_ns) AS launch_ns, kind = 'compute' AS computes,
            enum_code(coalesce(class, 'other')::ENUM({", ".join(map(literal, classes))})) AS class
        FROM kernels WHERE {where}"""
    )


def _compute_and_gaps(work: _Work, windows: Stretches) -> tuple[Stretches, Stretches]:
    """Compute by its row, and gaps by whether the work that ends them was launched in time."""
    start_ns, end_ns, rows = work["start_ns"], work["end_ns"], np.flatnonzero(work["computes"])
    compute = busy = Stretches.first_come(start_ns, end_ns, np.arange(len(start_ns)))
    if len(rows) < len(start_ns):
        compute = Stretches.first_come(start_ns[rows], end_ns[rows], rows)
    # An instant of work may bound a window, so the time before and after all work counts too.
    from_ns = np.append(windows.start_ns[0], busy.end_ns)
    to_ns = np.append(busy.start_ns, windows.end_ns[-1])
    launched = np.append(work["launch_ns"][busy.label] + _LAUNCH_LATENCY_NS <= from_ns[:-1], False)
    return compute, Stretches(from_ns, to_ns, launched).not_empty()


def _hidden(work: _Work, compute: Stretches, portion: Portion) -> Integers:
    start_ns, end_ns = work["start_ns"], work["end_ns"]
    hidden_ns = (end_ns - start_ns) * work["computes"]
    hidden_ns[compute.label] -= compute.length_ns
    rows = np.flatnonzero(hidden_ns)
    rows = rows[(portion.from_ns <= start_ns[rows]) & (start_ns[rows] < portion.to_ns)]
    return np.stack((start_ns[rows], end_ns[rows], hidden_ns[rows]))


def _recorded(windows: Stretches, blind: Coverage) -> Stretches:
    """The parts of the windows that are not blind."""
    start_ns = np.append(windows.start_ns[0], blind.end_ns)
    end_ns = np.append(blind.start_ns, windows.end_ns[-1])
    return windows.cut_by(Stretches(start_ns, end_ns, start_ns).not_empty())[0]


def _not_computing(steps: Sequence[Step], windows: Stretches, idle: dict[Part, Times]) -> Entries:
    busy_ns, compute_ns, exposed_ns = (
        np.rint(1000 * np.array([step[f"{name}_us"] for step in steps]))
        for name in ("busy", "compute", "exposed_communication")
    )
    yield Part(Kind.COMMUNICATION), exposed_ns
    yield Part(Kind.COPIES), busy_ns - compute_ns - exposed_ns
    known = np.array([step["idle_us"] is not None for step in steps])
    yield from ((part, times_ns * known) for part, times_ns in idle.items())
    yield Part(Kind.UNRECORDED), windows.length_ns - busy_ns - sum(idle.values()) * known
