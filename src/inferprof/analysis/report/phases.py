"""Each phase's steps in a few figures, beside their limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from inferprof.capture.schema import PHASES
from inferprof.views import Views, cached_per_capture
from inferprof.views.steps.limits import PhaseLimits, phase_limits
from inferprof.views.steps.rows import timed_steps

_FIGURES = (
    *("requests", "prefill_tokens", "decode_tokens"),
    *("duration_us", "host_us", "busy_us", "idle_us", "measured_us", "draft_us"),
)


def phases(views: Views) -> list[dict[str, Any]]:
    limits = phase_limits(views)
    return [row | _against_limit(limits.get(row["phase"])) for row in _as_recorded(views)]


@cached_per_capture
def _as_recorded(views: Views) -> list[dict[str, Any]]:
    """The steps on one rank, and medians over the steps of all ranks."""
    by_phase = defaultdict(list)
    for step in timed_steps(views):
        by_phase[step["phase"]].append(step)
    return [
        {
            "phase": phase,
            "steps": max(
                Counter(rank for rank, _ in {(s["rank"], s["step"]) for s in rows}).values()
            ),
            "inferred": any(row["inferred"] for row in rows),
            **{f"median_{column}": _median(known(rows, column)) for column in _FIGURES},
            "max_duration_us": max(known(rows, "duration_us"), default=None),
        }
        for phase in PHASES
        if (rows := by_phase[phase])
    ]


def _against_limit(limits: PhaseLimits | None) -> dict[str, Any]:
    if limits is None or limits["measured_us"] is None or limits["limit_us"] is None:
        return dict.fromkeys(
            ("measured_us", "apart_us", "limit_us", "efficiency", "bound", "exceeds_limit")
        )
    measured_us, limit_us = limits["measured_us"], limits["limit_us"]
    return {
        "measured_us": measured_us,
        "apart_us": limits["apart_us"],
        "limit_us": limit_us,
        "efficiency": limit_us / measured_us if limit_us <= measured_us else None,
        "exceeds_limit": limits["exceeded"] > 0,
        "bound": limits["bound"],
    }


def known(rows: Iterable[Mapping[str, Any]], column: str) -> list[Any]:
    return [value for row in rows if (value := row[column]) is not None]


def _median(values: Sequence[float]) -> float | None:
    return median(values) if values else None
