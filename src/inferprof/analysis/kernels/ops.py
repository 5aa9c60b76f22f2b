"""Kernels in groups."""

from inferprof.analysis.kernels.columns import Cells, compared, listed, order_clause
from inferprof.analysis.kernels.executions import (
    LIMIT_FIGURES,
    require_rows,
    stored_groups,
)
from inferprof.analysis.kernels.selection import KernelQuery, Selection
from inferprof.errors import one_of
from inferprof.table import Table
from inferprof.views import Views
from inferprof.views.kernels.groups import LIMIT_TEXTS

GROUPINGS = {
    "type": ("type", "unit"),
    "name": ("name",),
    "shape": ("name", "input_shapes", "unit"),
    "unit": ("unit",),
    "class": ("class",),
}
_GROUP_FIGURES = (
    *("count", "total_us", "avg_us", "min_us", "max_us", "share"),
    *(*LIMIT_FIGURES, "limited_us"),
)
_OF_A_CLASS = ("limit_us", "limited_us", "headroom_us", "efficiency", "bound")
_LIMITED_US = "(sum(total_ns) FILTER (limit_us NOT NULL) / 1000)"


def ops(views: Views, by: str, wanted: KernelQuery, baseline: Views | None = None) -> Table:
    one_of("grouping", by, tuple(GROUPINGS))
    keys = GROUPINGS[by]
    require_rows(views, baseline, wanted)
    if baseline is None:
        query = _groups(views, {key: key for key in keys}, wanted)
        columns = (*keys, *_GROUP_FIGURES, *LIMIT_TEXTS)
        return views.table(
            f"FROM ({query}) {order_clause(wanted, 'total_us', columns, keys)}", columns
        )
    # What only one side records, as units at Ascend's Level0, would make every group a new one.
    shared = {
        key: key if _records(views, key) == _records(baseline, key) else "NULL::VARCHAR"
        for key in keys
    }
    query = _groups(views, shared, wanted)
    cells = {key: f"coalesce(new.{key}, old.{key})" for key in keys} | compared(_GROUP_FIGURES)
    cells |= {name: f"new.{name}" for name in LIMIT_TEXTS}
    same = " AND ".join(f"new.{key} IS NOT DISTINCT FROM old.{key}" for key in keys)
    return views.table(
        f"""FROM (SELECT {listed(cells)} FROM ({query}) AS new FULL JOIN old ON {same})
        {order_clause(wanted, "diff_total_us", list(cells), keys)}""",
        old=(baseline, _groups(baseline, shared, wanted)),
    )


def _records(views: Views, key: str) -> bool:
    """Compute kernels tell, since collectives have a unit even at Level0."""
    query = f"SELECT count({key}) FROM kernel_group_limits GROUP BY kind = 'compute'"
    return bool(views.value(f"{query} ORDER BY kind = 'compute' DESC LIMIT 1"))


def _groups(views: Views, keys: Cells, wanted: KernelQuery) -> str:
    """A group's limit is that of its kernels that have one, which took `limited_us`."""
    whole_ns = f"SELECT sum(total_ns) FROM ({stored_groups(views, KernelQuery(wanted.selection))})"
    query = f"""
        SELECT {listed(keys)}, sum(count)::BIGINT AS count, sum(total_ns) / 1000 AS total_us,
            total_us / sum(count) AS avg_us, min(min_ns) / 1000 AS min_us,
            max(max_ns) / 1000 AS max_us, sum(total_ns) / nullif(({whole_ns}), 0) AS share,
            exact_sum(limit_us) AS limit_us, exact_sum(predicted_us) AS predicted_us,
            CASE WHEN exact_sum(limit_us) <= {_LIMITED_US}
                THEN exact_sum(limit_us) / {_LIMITED_US} END AS efficiency,
            exact_sum(if(limit_note IS NULL, total_ns / 1000 - limit_us, NULL)) AS headroom_us,
            {_LIMITED_US} AS limited_us,
            CASE WHEN sum(limit_us) FILTER (bound = 'compute') > sum(limit_us) / 2 THEN 'compute'
                ELSE max(bound) END AS bound,
            CASE WHEN min(plan) = max(plan) THEN min(plan) END AS plan,
            max(limit_note) AS limit_note
        FROM ({stored_groups(views, wanted)}) GROUP BY {", ".join(keys.values())}"""
    whole_classes = {*keys.values(), *(each.column for each in wanted.filters)} == {"class"}
    has_model = views.target.model is not None or "model_config" in views.metadata
    return _with_class_limits(query, wanted.selection) if whole_classes and has_model else query


def _with_class_limits(classes: str, selection: Selection) -> str:
    """A class whose kernels have no shapes takes its limit from the model."""
    cells = (f"if(modelled.class IS NULL, own.{n}, modelled.{n}) AS {n}" for n in _OF_A_CLASS)
    return f"""
        SELECT own.* REPLACE ({", ".join(cells)}) FROM ({classes}) AS own LEFT JOIN (
            SELECT class, exact_sum(limit_us) AS limit_us, sum(total_ns) / 1000 AS limited_us,
                limited_us - exact_sum(limit_us) AS headroom_us,
                exact_sum(limit_us) / limited_us AS efficiency, mode(bound) AS bound
            FROM (SELECT *, 'compute' AS kind FROM class_limits) WHERE {selection.where}
            GROUP BY class) AS modelled USING (class)"""
