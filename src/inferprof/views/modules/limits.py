"""Limits that few captures need: of modules without a model, and of layers that differ."""

from typing import Any

from inferprof.views import Views
from inferprof.views.kernels.groups import with_limits
from inferprof.views.modules.pipeline import first_layers, own_layers

# In these steps, no attention has a limit from the model.
_CALLS = """SELECT *, 'compute' AS kind, NULL AS class, NULL AS draft
    FROM module_calls ANTI JOIN step_totals USING (rank, step)"""
# Signed sums are quicker than filtered ones: over half is compute, and 9 in 10 parts have a limit.
_FROM_SHAPES = f"""
    SELECT place, exact_sum(calls * limit_us * weight) AS limit_us,
        exact_sum(coalesce(calls * predicted_us, duration_ns / 1000) * weight) AS reachable_us,
        if(sum(calls * limit_us * if(bound = 'compute', 1, -1)) > 0, 'compute', 'memory') AS bound
    FROM ({with_limits(_CALLS)})
    GROUP BY place HAVING sum(duration_ns::DOUBLE * if(limit_us IS NULL, -9, 1)) >= 0"""
_VARIED = """SELECT rank, module FROM model_layers GROUP BY ALL
    HAVING count(DISTINCT (operator, layer)) < count(DISTINCT operator) * count(DISTINCT layer)"""
_RATIOS = f"""
    SELECT rank, step, module, layer + first_layer AS layer,
        sum(limit_us / layers) / avg(sum(limit_us / layers)) OVER whole AS limit_ratio,
        sum(reachable_us / layers) / avg(sum(reachable_us / layers)) OVER whole AS reachable_ratio
    FROM step_costs SEMI JOIN ({_VARIED}) USING (rank, module)
    ANTI JOIN (SELECT rank, operator, unnest(steps::BIGINT[]) AS step
        FROM (VALUES {{moved}}) AS moved(rank, operator, steps)) USING (rank, operator, step)
    JOIN model_layers USING (rank, module, operator)
    JOIN (VALUES {{firsts}}) AS firsts(rank, first_layer) USING (rank)
    GROUP BY rank, step, module, layer, first_layer
    WINDOW whole AS (PARTITION BY rank, step, module)"""


def shape_limits(views: Views) -> str | list[Any]:
    """It joins all kernels to their modules, so it is spared where it would find nothing."""
    needed = views.value(
        """SELECT true FROM module_times ANTI JOIN step_totals USING (rank, step)
        WHERE layers > 0 LIMIT 1"""
    ) and views.value("SELECT true FROM kernel_costs LIMIT 1")
    return _FROM_SHAPES if needed else []


def layer_ratios(views: Views) -> str | list[Any]:
    if not views.rows(_VARIED):
        return []
    from inferprof.views.modules.costs import moved_operators

    firsts = first_layers(views)
    rows = [str((rank, firsts[rank] + own.start)) for rank, own in own_layers(views).items()]
    moved = ", ".join(map(str, moved_operators(views))) or "(0, 0, [])"
    return _RATIOS.format(firsts=", ".join(rows), moved=moved) if rows else []
