"""Steps as the points of a chart, and their limit as a line."""

from collections import defaultdict
from statistics import median
from typing import Any

from inferprof.errors import one_of
from inferprof.views import Views
from inferprof.views.steps.rows import Step, limited_steps

AXES = ("tokens", "requests", "start_us")
_POINTS = 600
_SLOWEST = 100
_SHOWN = ("rank", "step", "phase", "measured_us", "limit_us")


def step_points(
    views: Views, axis: str | None, rank: int | None = None, phase: str | None = None
) -> dict[str, Any]:
    """Time against one of AXES, by default the first that is recorded.

    Of many steps, the slowest and an even sample are kept. A limit is the median at its `x`.
    """
    steps: list[dict[str, Any]] = [
        {**step, "tokens": _tokens(step)}
        for step in limited_steps(views)
        if step["measured_us"] is not None
        and rank in (None, step["rank"])
        and phase in (None, step["phase"])
    ]
    axes = [name for name in AXES if any(step[name] is not None for step in steps)] or ["start_us"]
    one_of("axis", axis or axes[0], AXES)
    axis = axis if axis in axes else axes[0]
    points = [
        {"x": step[axis], **{name: step.get(name) for name in _SHOWN}}
        for step in steps
        if step[axis] is not None
    ]
    kept = _thinned(points)
    return {"axis": axis, "axes": axes, "total": len(points), "points": kept} | _limits(kept)


def _tokens(step: Step) -> int | None:
    return (step["prefill_tokens"] or 0) + (step["decode_tokens"] or 0) or None


def _thinned(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if len(points) <= _POINTS + _SLOWEST:
        return points
    by_time = sorted(points, key=lambda point: -point["measured_us"])
    return by_time[:_SLOWEST] + by_time[_SLOWEST :: len(points) // _POINTS + 1]


def _limits(points: list[dict[str, Any]]) -> dict[str, Any]:
    by_place = defaultdict(list)
    for point in points:
        if point["limit_us"] is not None:
            by_place[point["phase"], point["x"]].append(point["limit_us"])
    return {
        "limits": [
            {"phase": phase, "x": x, "limit_us": median(limits_us)}
            for (phase, x), limits_us in sorted(by_place.items())
        ]
    }
