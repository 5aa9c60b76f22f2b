"""Modules' limits where there is no model to take them from."""

from typing import Any

from inferprof.views import Views
from inferprof.views.kernels.groups import with_limits

# Signed sums are quicker than filtered ones: over half is compute, and 9 in 10 parts have a limit.
_FROM_SHAPES = f"""
    SELECT place, exact_sum(calls * limit_us * weight) AS limit_us,
        exact_sum(coalesce(calls * predicted_us, duration_ns / 1000) * weight) AS reachable_us,
        if(sum(calls * limit_us * if(bound = 'compute', 1, -1)) > 0, 'compute', 'memory') AS bound
    FROM ({with_limits("FROM module_calls ANTI JOIN step_totals USING (rank, step)")})
    GROUP BY place HAVING sum(duration_ns::DOUBLE * if(limit_us IS NULL, -9, 1)) >= 0"""


def shape_limits(views: Views) -> str | list[Any]:
    """It joins all kernels to their modules, so it is spared where it would find nothing."""
    needed = views.value(
        """SELECT true FROM module_times ANTI JOIN step_totals USING (rank, step)
        WHERE layers > 0 LIMIT 1"""
    ) and views.value("SELECT true FROM kernel_costs LIMIT 1")
    return _FROM_SHAPES if needed else []
