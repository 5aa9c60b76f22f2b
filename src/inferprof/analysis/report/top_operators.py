"""Operators by the time that could be won: what they took above their limit."""

from typing import Any

from inferprof.analysis.kernels.ops import ops
from inferprof.analysis.kernels.selection import KernelQuery, Selection
from inferprof.views import Views
from inferprof.views.steps.rows import has_step_limits


def top_operators(views: Views, top: int) -> list[dict[str, Any]]:
    """Rows of `ops`: those with the most to win, and then the longest whose limit is unknown.

    Time without a limit may all be there to win, so it competes for a place with its total.
    """
    types = list(ops(views, "type", KernelQuery(Selection(kind="all"))))
    whole_us = sum(row["total_us"] for row in types)
    classes = _classes_without_shapes(views)
    covered = {name for row in classes for name in row.pop("types")}
    rows = [row for row in types if row["type"] not in covered]
    rows += (
        dict.fromkeys(types[0]) | row | {"share": row["total_us"] / whole_us} for row in classes
    )
    return sorted(sorted(rows, key=_at_stake_us)[-top:], key=_known_first, reverse=True)


def _at_stake_us(row: dict[str, Any]) -> float:
    return float((row["headroom_us"] or 0) + row["total_us"] - (row["limited_us"] or 0))


def _known_first(row: dict[str, Any]) -> tuple[float, float]:
    return row["headroom_us"] or 0, row["total_us"]


def _classes_without_shapes(views: Views) -> list[dict[str, Any]]:
    """Under graph replay, and for experts, only the model says what the kernels could do."""
    if not has_step_limits(views):
        return []
    return views.rows(
        """SELECT 'all ' || class || ' kernels' AS type, flatten(list(DISTINCT types)) AS types,
            sum(count)::BIGINT AS count, sum(total_ns) / 1000 AS total_us,
            total_us / sum(count) AS avg_us, exact_sum(limit_us) AS limit_us,
            exact_sum(limit_us) / total_us AS efficiency,
            total_us - exact_sum(limit_us) AS headroom_us, total_us AS limited_us
        FROM class_limits GROUP BY class ORDER BY class"""
    )
