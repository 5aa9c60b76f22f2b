"""Kernels one by one."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from inferprof.analysis.kernels.columns import Cells, compared, listed, order_clause
from inferprof.analysis.kernels.executions import (
    CALL_DETAILS,
    CALL_FIGURES,
    LIMIT_FIGURES,
    call_columns,
    count_executions,
    executions,
    listed_executions,
    require_rows,
    selected_groups,
)
from inferprof.analysis.kernels.selection import KernelQuery
from inferprof.analysis.tables.choices import sort_column
from inferprof.capture.database import identifier
from inferprof.capture.schema import ARGUMENT_COLUMNS
from inferprof.table import Table
from inferprof.views import Views
from inferprof.views.kernels.groups import LIMIT_TEXTS

MANY_EXECUTIONS = 2_000
"""Of more, the top K are found by a few columns, and only then read in full."""
_DEEPEST_TOP = 20_000
_PAIRS_KEPT = 1000
_WORKERS = "SELECT rank, row_number() OVER (ORDER BY rank) AS worker FROM devices GROUP BY rank"
_TIES = ("rank", "start_us", "name", "id")
_PAIR_TIES = ("rank", "start_us", "baseline_start_us")


def calls(views: Views, wanted: KernelQuery, baseline: Views | None = None) -> Table:
    require_rows(views, baseline, wanted)
    if baseline is not None:
        return _compared_calls(views, wanted, baseline)
    columns, chosen = call_columns(views.counter_names), executions(wanted)
    order = partial(order_clause, default_sort="duration_us", columns=columns, ties=_TIES)
    if _wants_few_of_many(wanted, views):
        narrow = executions(wanted, [sort_column(wanted.sort or "duration_us")])
        found = views.rows(f"SELECT id AS identity, start_us FROM ({narrow}) {order(wanted)}")
        chosen = _in_full(views, found)
        wanted = replace(wanted, skip=0)
    return views.table(
        f"SELECT {', '.join(map(identifier, columns))} FROM ({chosen}) {order(wanted)}", columns
    )


def count_calls(views: Views, wanted: KernelQuery, baseline: Views | None = None) -> int:
    """How many rows `calls` has before the cut to the top K."""
    require_rows(views, baseline, wanted)
    if baseline is None:
        return count_executions(views, wanted)
    each_side = f"""SELECT worker, name, sum(count) AS count
        FROM ({selected_groups(wanted)}) JOIN ({_WORKERS}) USING (rank) GROUP BY ALL"""
    pairs = f"""SELECT coalesce(sum(greatest(new.count, old.count)), 0)
        FROM ({each_side}) AS new FULL JOIN old USING (worker, name)"""
    return int(next(views.table(pairs, old=(baseline, each_side)).rows())[0])


def _compared_calls(views: Views, wanted: KernelQuery, baseline: Views) -> Table:
    """The n-th execution of a name on the n-th rank is paired with the baseline's."""
    counters = [name for name in views.counter_names if name in baseline.counter_names]
    cells = {
        **_of_either(("rank", "step", "name", "type", "unit")),
        **compared((*CALL_FIGURES, *LIMIT_FIGURES, *counters)),
        **_of_either((*ARGUMENT_COLUMNS, *LIMIT_TEXTS, *CALL_DETAILS)),
        **{f"baseline_{name}": f"old.{name}" for name in ARGUMENT_COLUMNS},
    }
    order = partial(
        order_clause, default_sort="diff_duration_us", columns=[*cells], ties=_PAIR_TIES
    )
    if _wants_few_of_many(wanted, views, baseline):
        first = _first_pairs(views, wanted, baseline, cells, order)
        new, old = _of_pairs(views, first, "new"), _of_pairs(baseline, first, "old")
        wanted = replace(wanted, skip=0)
    else:
        new = old = _numbered(wanted)
    query = f"SELECT {listed(cells)} FROM ({new}) AS new FULL JOIN old ON new.pair = old.pair"
    return views.table(f"FROM ({query}) {order(wanted)}", old=(baseline, old))


def _numbered(wanted: KernelQuery) -> str:
    return f"""
        SELECT *, {{'worker': worker, 'name': name,
            'number': row_number() OVER (PARTITION BY rank, name ORDER BY start_ns, id)}} AS pair
        FROM ({executions(wanted)}) JOIN ({_WORKERS}) USING (rank)"""


def _wants_few_of_many(wanted: KernelQuery, *sides: Views) -> bool:
    few = wanted.top is not None and 0 < wanted.top <= _DEEPEST_TOP
    return few and any(count_executions(side, wanted) > MANY_EXECUTIONS for side in sides)


def _first_pairs(
    views: Views,
    wanted: KernelQuery,
    baseline: Views,
    cells: Cells,
    order: Callable[[KernelQuery], str],
) -> list[dict[str, Any]]:
    """In `order`: each side's `identity` and `start_us`."""
    from inferprof.analysis.kernels.pairing import paired

    sort = sort_column(wanted.sort or "diff_duration_us")
    read = {"rank", "start_us", sort.removeprefix("baseline_").removeprefix("diff_")}
    each_side = f"""SELECT hash(worker, name) AS series, id AS identity,
            {", ".join(map(identifier, sorted(read)))}
        FROM ({executions(wanted, read)}) JOIN ({_WORKERS}) USING (rank)"""
    keys = {name: cells[name] for name in (sort, *_PAIR_TIES)}
    end = wanted.skip + (wanted.top or 0)
    start = wanted.skip - wanted.skip % _PAIRS_KEPT
    # Pairing takes seconds, so the following pages are found with this one.
    ahead = order(replace(wanted, skip=start, top=max(end - start, _PAIRS_KEPT)))
    query = f"SELECT new, old FROM (SELECT new, old, {listed(keys)} FROM pairs) {ahead}"
    found = views.pickled(
        [query, each_side, *views.identity_for(each_side), *baseline.identity_for(each_side)],
        lambda: views.rows(query, pairs=paired((views, each_side), (baseline, each_side))),
    )
    return found[wanted.skip - start : end - start]


def _of_pairs(views: Views, pairs: Sequence[dict[str, Any]], side: str) -> str:
    """As `_numbered`, for one side of some pairs."""
    own = {number: pair[side] for number, pair in enumerate(pairs) if pair[side]}
    identities = [row["identity"] for row in own.values()]
    places = (
        f"SELECT unnest({list(own)}::INT[]) AS pair, unnest({identities}::BIGINT[]) AS identity"
    )
    return f"SELECT * FROM ({_in_full(views, own.values())}) JOIN ({places}) ON identity = id"


def _in_full(views: Views, rows: Collection[dict[str, Any]]) -> str:
    """The executions of which the rows have the `identity` and `start_us`."""
    origin_ns, starts_us = views.capture.origin_ns, {row["start_us"] for row in rows}
    starts_ns = [None if each is None else origin_ns + round(1000 * each) for each in starts_us]
    return listed_executions([row["identity"] for row in rows], starts_ns)


def _of_either(names: Iterable[str]) -> dict[str, str]:
    return {name: f"if(new.rank IS NULL, old.{name}, new.{name})" for name in names}
