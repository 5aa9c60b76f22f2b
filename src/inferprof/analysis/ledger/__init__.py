"""The ledger: each phase's step time, in parts that add up to it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, TypedDict, TypeVar

import numpy as np

from inferprof.analysis.ledger.accounts import Account, Entries, Kind, column
from inferprof.analysis.ledger.breakdown import Breakdown, breakdown
from inferprof.analysis.ledger.classes import class_entries
from inferprof.analysis.ledger.host import Host, host_of
from inferprof.analysis.ledger.intervals import Intervals, summed
from inferprof.analysis.ledger.modules import module_entries, steps_with_layers
from inferprof.analysis.modules.table import has_layers
from inferprof.capture.intervals import Integers
from inferprof.capture.schema import PHASES
from inferprof.views import Views, cached_per_capture, per_target
from inferprof.views.steps.rows import Step, TimedStep, limited_steps, timed_steps

_Device = tuple[int, int | None, bool]
"""A rank, its device, and whether kernels time its steps."""
S = TypeVar("S", bound=TimedStep)


class LedgerRow(TypedDict):
    phase: str
    part: str
    total_us: float
    """Summed over the ranks."""
    kind: str
    name: str | None
    share: float
    per_step_us: float


@per_target
def ledger(views: Views) -> list[LedgerRow]:
    totals_ns: dict[Account, Any] = defaultdict(float)
    counts = np.zeros(len(PHASES), np.int64)
    for device, steps in _by_device(limited_steps(views)).items():
        phase = np.array([PHASES.index(step["phase"]) for step in steps])
        counts += np.bincount(phase, minlength=len(PHASES))
        if filled := _breakdowns(views).get(device):
            entries = [*_compute_entries(views, filled, steps, phase), *filled.other_ns]
        else:
            entries = [*_stage_entries(host_of(views), steps, _windows(views, steps))]
        for part, times_ns in entries:
            totals_ns[part] += np.bincount(phase, times_ns, len(PHASES))
    return [
        row
        for at, name in enumerate(PHASES)
        for row in _rows(
            name, {part: float(ns[at]) for part, ns in totals_ns.items()}, int(counts[at])
        )
    ]


def _compute_entries(
    views: Views, filled: Breakdown, steps: list[Step], phase: Integers
) -> Entries:
    """By module in the steps whose layers are found, and by class in the others."""
    layered = steps_with_layers(views, steps) if has_layers(views) else np.zeros(len(steps), bool)
    if layered.any():
        yield from module_entries(views, steps, layered)
    if not layered.all():
        by_class = class_entries(views, filled, steps, phase)
        yield from ((account, times_ns * ~layered) for account, times_ns in by_class)


def _by_device(steps: Iterable[S]) -> dict[_Device, list[S]]:
    """Those of known length, in time order."""
    timed = [step for step in steps if step["duration_us"] is not None]
    by_device = defaultdict(list)
    for step in sorted(timed, key=itemgetter("start_us", "duration_us")):
        by_device[step["rank"], step["device"], step["busy_us"] is not None].append(step)
    return by_device


@cached_per_capture
def _breakdowns(views: Views) -> dict[_Device, Breakdown]:
    return {
        device: breakdown(views, steps, _windows(views, steps))
        for device, steps in _by_device(timed_steps(views)).items()
        if steps[0]["busy_us"] is not None
    }


def _windows(views: Views, steps: Sequence[TimedStep]) -> Intervals:
    start_ns, length_ns = (
        np.rint(1000 * column(steps, name)).astype(np.int64) for name in ("start_us", "duration_us")
    )
    start_ns += views.capture.origin_ns
    return Intervals(start_ns, start_ns + length_ns, np.arange(len(steps)))


def _stage_entries(host: Host, steps: Sequence[Step], windows: Intervals) -> Entries:
    """For steps without kernels. The model is taken to run in a step's longest stage."""
    pieces, step = host.activity(steps[0]["rank"]).cut_by(windows)
    times_ns = summed(pieces.label, step, pieces.length_ns, (len(host.names), len(steps)))
    limit_ns = 1000 * np.array([each["limit_us"] or np.inf for each in steps])
    limited = limit_ns <= times_ns.max(axis=0)
    limit_ns[~limited] = 0
    longest = times_ns.argmax(axis=0)
    yield Account(Kind.LIMIT), limit_ns
    for label, (name, own_ns) in enumerate(zip(host.names, times_ns, strict=True)):
        runs_model = limited & (longest == label)
        yield Account(Kind.ABOVE_LIMIT, name), (own_ns - limit_ns) * runs_model
        yield Account(Kind.STAGE, name), own_ns * ~runs_model


def _rows(phase: str, totals_ns: dict[Account, float], steps: int) -> list[LedgerRow]:
    whole_ns = sum(totals_ns.values())
    parts = [part for part, total_ns in totals_ns.items() if total_ns]
    parts.sort(key=lambda part: ([*Kind].index(part.kind), -totals_ns[part], part.label))
    return [
        {
            "phase": phase,
            "part": part.label,
            "total_us": totals_ns[part] / 1000,
            "kind": part.kind.value,
            "name": part.name,
            "share": totals_ns[part] / whole_ns,
            "per_step_us": totals_ns[part] / 1000 / steps,
        }
        for part in parts
    ]
