"""The limit of a whole class of kernels, where only the model knows their work."""

from typing import Any

from inferprof.views import Views
from inferprof.views.kernels.groups import HASHED_GROUPS, with_limits
from inferprof.views.steps.rows import has_step_limits

_CLASSES = "class IN ('matmul', 'moe')"
_OF_THE_MODEL = f"""SELECT *, total_ns AS duration_ns FROM step_groups
    WHERE {_CLASSES} AND draft IS NOT true"""
_FROM_MODEL = f"""
    WITH modelled AS (
        FROM class_costs
        SEMI JOIN (FROM step_limits WHERE limit_note IS NULL) USING (rank, step)
        WHERE {_CLASSES} AND limit_us > 0),
    measured AS (
        SELECT rank, step, class, sum(count) AS count, sum(total_ns) AS total_ns,
            sum(if(limit_us IS NULL, total_ns, 0)) AS unlimited_ns, list(DISTINCT type) AS types,
            count(DISTINCT coalesce(device, 0)) AS devices
        FROM ({with_limits(_OF_THE_MODEL)})
        JOIN (SELECT kernel_group, device, type FROM ({HASHED_GROUPS})) USING (kernel_group)
        GROUP BY ALL)
    SELECT measured.*, devices * modelled.limit_us AS limit_us, bound
    FROM measured JOIN modelled USING (rank, step, class)
    WINDOW whole AS (PARTITION BY class)
    QUALIFY 2 * sum(unlimited_ns) OVER whole > sum(total_ns) OVER whole
        AND 1000 * sum(devices * modelled.limit_us) OVER whole < sum(total_ns) OVER whole"""


def class_limits(views: Views) -> str | list[Any]:
    """It goes through all steps, so it is spared where it would find nothing."""
    needed = has_step_limits(views) and views.value(
        f"SELECT true FROM kernel_group_limits WHERE {_CLASSES} AND limit_us IS NULL LIMIT 1"
    )
    return _FROM_MODEL if needed else []
