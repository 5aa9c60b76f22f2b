"""The ledger: each phase's step time, in parts that add up to it."""

from collections import defaultdict
from typing import Any, TypedDict

import numpy as np

from inferprof.analysis.ledger.accounts import Account, Entries, Kind, Times
from inferprof.analysis.ledger.breakdown import Breakdown
from inferprof.analysis.ledger.classes import class_entries
from inferprof.analysis.ledger.modules import module_entries, steps_with_layers
from inferprof.analysis.ledger.steps import DeviceSteps, StageTimes, device_steps
from inferprof.capture.lookups import Flags
from inferprof.capture.schema import PHASES
from inferprof.views import Views, per_target
from inferprof.views.steps.rows import IN_TIME_ORDER, has_step_limits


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
    known_us = _step_limits_us(views) if has_step_limits(views) else None
    for steps in device_steps(views):
        limit_us = np.full(len(steps.step), np.nan) if known_us is None else known_us[steps.place]
        counts += np.bincount(steps.phase, minlength=len(PHASES))
        if isinstance(steps.filled, Breakdown):
            entries = _kernel_entries(views, steps, steps.filled, ~np.isnan(limit_us))
        else:
            entries = _stage_entries(steps.filled, limit_us)
        for part, times_ns in entries:
            totals_ns[part] += np.bincount(steps.phase, times_ns, len(PHASES))
    return [
        row
        for at, name in enumerate(PHASES)
        for row in _rows(
            name, {part: float(ns[at]) for part, ns in totals_ns.items()}, int(counts[at])
        )
    ]


def _step_limits_us(views: Views) -> Times:
    """In the order of `timed_steps`, and NaN where there is none."""
    found = views.arrays(f"SELECT coalesce(limit_us, 'nan') AS us FROM step_limits {IN_TIME_ORDER}")
    return found["us"]


def _kernel_entries(views: Views, steps: DeviceSteps, filled: Breakdown, limited: Flags) -> Entries:
    """Compute is by module in the steps whose layers are found, and by class in the others."""
    layered = steps_with_layers(views, steps)
    if layered.any():
        yield from module_entries(views, steps, layered, limited)
    if not layered.all():
        by_class = class_entries(views, steps, filled, limited)
        yield from ((account, times_ns * ~layered) for account, times_ns in by_class)
    yield from filled.other_ns


def _stage_entries(stages: StageTimes, limit_us: Times) -> Entries:
    """For steps without kernels. The model is taken to run in a step's longest stage."""
    times_ns = np.array([own_ns for _, own_ns in stages])
    limited = (limit_us > 0) & (1000 * limit_us <= times_ns.max(axis=0))
    limit_ns = np.where(limited, 1000 * limit_us, 0)
    longest = times_ns.argmax(axis=0)
    yield Account(Kind.LIMIT), limit_ns
    for label, (name, own_ns) in enumerate(stages):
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
