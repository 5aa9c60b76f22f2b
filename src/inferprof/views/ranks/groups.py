"""Lines up the steps of data-parallel groups, which share their experts."""

from typing import Any

from inferprof.views import Views
from inferprof.views.target.layout import rank_layouts

GROUP_MEANS = "SELECT rank, step, mean_tokens FROM group_steps WHERE mean_tokens > 0"
"""The steps whose experts worked on the tokens of several groups."""
# An all-gather is no evidence of an exchange, as a group's own ranks gather their logits.
_SIDE_BY_SIDE = """
    WITH places AS (
        SELECT rank, hash(instance, stage) AS peers, dp,
            dense_rank() OVER (PARTITION BY instance, stage ORDER BY coalesce(tp_group, rank)) - 1
                AS dp_group,
            rank IN (SELECT rank FROM kernels WHERE class = 'moe'
                OR operation IN ('dispatch', 'combine', 'all_to_all', 'reduce_scatter')) AS shares
        FROM rank_layouts WHERE dp > 1),
    own AS (
        SELECT rank, step, peers, dp, dp_group, shares, step + coalesce(shift, 0) AS place,
            any_value(if(is_dummy(name), 0, prefill_tokens + decode_tokens)) AS tokens,
            max(duration_us) AS length_us
        FROM step_times JOIN places USING (rank) LEFT JOIN step_shifts USING (rank) GROUP BY ALL),
    -- Steps that were taken together last about as long.
    together AS (
        SELECT peers, place, count(DISTINCT dp_group) AS groups, avg(tokens) AS mean,
            min(tokens) AS fewest, max(tokens) AS most
        FROM own WHERE shares AND tokens NOT NULL
        GROUP BY ALL HAVING max(length_us) <= 2 * min(length_us))
    SELECT rank, step, dp_group, if(shares, coalesce(groups, 1), NULL) AS groups,
        fewest + (mean - fewest) * least(together.groups / dp, 1) AS mean_tokens,
        most AS fullest_tokens
    FROM own LEFT JOIN together USING (peers, place)"""


def group_steps(views: Views) -> str | list[Any]:
    has_groups = any(each.layout.dp > 1 for each in rank_layouts(views).values())
    return _SIDE_BY_SIDE if has_groups else []
