"""Steps as the points of a chart, and their limit as a line."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from statistics import median
from typing import Any

from inferprof.errors import one_of
from inferprof.views import Views
from inferprof.views.steps.rows import Step, limited_steps

_AXES: dict[str, Callable[[Step], float | None]] = {
    "tokens": lambda step: (step["prefill_tokens"] or 0) + (step["decode_tokens"] or 0) or None,
    "requests": itemgetter("requests"),
    "start_us": itemgetter("start_us"),
}
_POINTS = 600
_SLOWEST = 100
_SHOWN = ("rank", "step", "phase", "measured_us", "limit_us")


def step_points(
    views: Views, axis: str | None, rank: int | None = None, phase: str | None = None
) -> dict[str, Any]:
    """Time against an axis, by default the first that is recorded.

    Of many steps, the slowest and an even sample are kept. A limit is the median at its `x`.
    """
    steps = [
        step
        for step in limited_steps(views)
        if step["measured_us"] is not None
        and rank in (None, step["rank"])
        and phase in (None, step["phase"])
    ]
    axes = [name for name, x_of in _AXES.items() if any(x_of(s) is not None for s in steps)]
    axes = axes or ["start_us"]
    one_of("axis", axis or axes[0], tuple(_AXES))
    x_of = _AXES[axis := axis if axis in axes else axes[0]]
    placed = [step for step in steps if x_of(step) is not None]
    kept = [{"x": x_of(s), **{name: s.get(name) for name in _SHOWN}} for s in _thinned(placed)]
    return {"axis": axis, "axes": axes, "total": len(placed), "points": kept} | _limits(kept)


def _thinned(steps: list[Step]) -> list[Step]:
    if len(steps) <= _POINTS + _SLOWEST:
        return steps
    by_time = sorted(steps, key=itemgetter("measured_us"), reverse=True)
    return by_time[:_SLOWEST] + by_time[_SLOWEST :: len(steps) // _POINTS + 1]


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
