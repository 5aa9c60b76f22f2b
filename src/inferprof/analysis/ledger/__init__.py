"""The ledger: each phase's step time, in parts that add up to it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from inferprof.analysis.ledger.device import compute_entries
from inferprof.analysis.ledger.host import Host
from inferprof.analysis.ledger.occupancy import Occupancy, occupancy
from inferprof.analysis.ledger.parts import Entries, Kind, Part
from inferprof.analysis.ledger.stretches import Stretches, summed
from inferprof.analysis.step_work import Step
from inferprof.analysis.steps import measured_steps, step_rows
from inferprof.capture.schema import PHASES
from inferprof.capture.store import Capture, setup_free

COLUMNS = ("phase", "part", "total_us", "kind", "name", "share", "per_step_us")
_Device = tuple[int, int | None, bool]
"""A rank, its device, and whether kernels time its steps."""


def ledger(capture: Capture) -> list[dict[str, Any]]:
    """Rows of COLUMNS, summed over the ranks. Use it through `capture.once`."""
    by_device = _by_device(capture.once(step_rows))
    totals_ns: dict[Part, Any] = defaultdict(float)
    for device, steps in by_device.items():
        phase = np.array([PHASES.index(step["phase"]) for step in steps])
        if filled := capture.once(_occupancies).get(device):
            entries = [*compute_entries(capture, filled, steps, phase), *filled.other_ns]
        else:
            entries = [*_stage_entries(capture.once(Host), steps, _windows(capture, steps))]
        for part, times_ns in entries:
            totals_ns[part] += np.bincount(phase, times_ns, len(PHASES))
    counts = Counter(step["phase"] for steps in by_device.values() for step in steps)
    return [
        row
        for at, name in enumerate(PHASES)
        for row in _rows(
            name, {part: float(ns[at]) for part, ns in totals_ns.items()}, counts[name]
        )
    ]


def _by_device(steps: Iterable[Step]) -> dict[_Device, list[Step]]:
    """Those of known length, in time order."""
    timed = [step for step in steps if step.get("duration_us") is not None]
    by_device = defaultdict(list)
    for step in sorted(timed, key=itemgetter("start_us", "duration_us")):
        by_device[step["rank"], step["device"], "busy_us" in step].append(step)
    return by_device


@setup_free
def _occupancies(capture: Capture) -> dict[_Device, Occupancy]:
    return {
        device: occupancy(capture, steps, _windows(capture, steps))
        for device, steps in _by_device(capture.once(measured_steps)).items()
        if "busy_us" in steps[0]
    }


def _windows(capture: Capture, steps: Sequence[Step]) -> Stretches:
    start_ns, length_ns = (
        np.rint(1000 * np.array([step[column] for step in steps])).astype(np.int64)
        for column in ("start_us", "duration_us")
    )
    start_ns += capture.origin_ns
    return Stretches(start_ns, start_ns + length_ns, np.arange(len(steps)))


def _stage_entries(host: Host, steps: Sequence[Step], windows: Stretches) -> Entries:
    """For steps without kernels. The model is taken to run in a step's longest stage."""
    pieces, step = host.activity(steps[0]["rank"]).cut_by(windows)
    times_ns = summed(pieces.label, step, pieces.length_ns, (len(host.names), len(steps)))
    limit_ns = 1000 * np.array([each.get("limit_us") or np.inf for each in steps])
    limited = limit_ns <= times_ns.max(axis=0)
    limit_ns[~limited] = 0
    longest = times_ns.argmax(axis=0)
    yield Part(Kind.LIMIT), limit_ns
    for label, (name, own_ns) in enumerate(zip(host.names, times_ns, strict=True)):
        runs_model = limited & (longest == label)
        yield Part(Kind.ABOVE_LIMIT, name), (own_ns - limit_ns) * runs_model
        yield Part(Kind.STAGE, name), own_ns * ~runs_model


def _rows(phase: str, totals_ns: dict[Part, float], steps: int) -> list[dict[str, Any]]:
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
