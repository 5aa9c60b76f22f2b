"""Each phase's steps in a few figures, beside their limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median, mode
from typing import Any

from inferprof.capture.schema import PHASES
from inferprof.views import Views, cached_per_capture
from inferprof.views.steps.rows import limited_steps, timed_steps

_FIGURES = (
    *("requests", "prefill_tokens", "decode_tokens"),
    *("duration_us", "host_us", "busy_us", "idle_us", "measured_us", "draft_us"),
)


def phases(views: Views) -> list[dict[str, Any]]:
    held = [
        step
        for step in limited_steps(views)
        if step["limit_us"] is not None and step["model_us"] is not None
    ]
    return [
        row | _against_limit([step for step in held if step["phase"] == row["phase"]])
        for row in _as_recorded(views)
    ]


@cached_per_capture
def _as_recorded(views: Views) -> list[dict[str, Any]]:
    """The steps on one rank, and medians over the steps of all ranks."""
    by_phase = defaultdict(list)
    for step in timed_steps(views):
        by_phase[step["phase"]].append(step)
    return [
        {
            "phase": phase,
            "steps": max(Counter((row["rank"], row["device"]) for row in rows).values()),
            "inferred": any(row["inferred"] for row in rows),
            **{f"median_{column}": _median(known(rows, column)) for column in _FIGURES},
            "max_duration_us": max(known(rows, "duration_us"), default=None),
        }
        for phase in PHASES
        if (rows := by_phase[phase])
    ]


def _against_limit(steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean of the steps that have both a time and a limit."""
    if not steps:
        return dict.fromkeys(("measured_us", "limit_us", "efficiency", "bound", "exceeds_limit"))
    measured_us, limit_us = (fmean(known(steps, column)) for column in ("model_us", "limit_us"))
    return {
        "measured_us": measured_us,
        "limit_us": limit_us,
        "efficiency": limit_us / measured_us if limit_us <= measured_us else None,
        "exceeds_limit": "exceeded" in known(steps, "limit_note"),
        "bound": mode(known(steps, "bound")),
    }


def known(rows: Iterable[Mapping[str, Any]], column: str) -> list[Any]:
    return [value for row in rows if (value := row[column]) is not None]


def _median(values: Sequence[float]) -> float | None:
    return median(values) if values else None
