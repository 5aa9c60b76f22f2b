"""Lines up the steps of data-parallel groups, which share their experts."""

from typing import Any

from inferprof.views import Views
from inferprof.views.target.layout import rank_layouts

# An all-gather is no evidence, as a group's own ranks gather their logits.
_SIDE_BY_SIDE = """
    WITH places AS (
        SELECT rank, instance, stage,
            dense_rank() OVER (PARTITION BY instance, stage ORDER BY coalesce(tp_group, rank)) - 1
                AS dp_group,
            rank IN (SELECT rank FROM kernels WHERE kind = 'communication'
                AND operation IN ('dispatch', 'combine', 'all_to_all', 'reduce_scatter')) AS joins
        FROM rank_layouts WHERE dp > 1),
    counted AS (
        SELECT *, if(is_dummy(name), 0, prefill_tokens + decode_tokens) AS tokens
        FROM steps JOIN places USING (rank) LEFT JOIN step_shifts USING (rank))
    SELECT rank, step, dp_group, if(joins, avg(tokens) OVER together, NULL) AS mean_tokens,
        if(joins, max(tokens) OVER together, NULL) AS fullest_tokens
    FROM counted WINDOW together AS (PARTITION BY instance, stage, step + coalesce(shift, 0))"""


def group_steps(views: Views) -> str | list[Any]:
    has_groups = any(each.layout.dp > 1 for each in rank_layouts(views).values())
    return _SIDE_BY_SIDE if has_groups else []
