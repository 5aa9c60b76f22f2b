"""Kernels one by one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

from inferprof.analysis.kernels.columns import TEXTS, compared, listed, of_one_side, order_clause
from inferprof.analysis.kernels.executions import (
    CALL_DETAILS,
    CALL_FIGURES,
    LIMIT_FIGURES,
    WORKERS,
    call_columns,
    count_executions,
    executions,
    listed_executions,
    open_both,
    require_rows,
    selected_groups,
    selects_whole_groups,
    with_column,
)
from inferprof.analysis.kernels.selection import KernelQuery
from inferprof.analysis.tables.choices import Sort
from inferprof.capture.database import identifier
from inferprof.capture.schema import ARGUMENT_COLUMNS
from inferprof.table import Table
from inferprof.views import Views
from inferprof.views.kernels.groups import LIMIT_TEXTS

MANY_EXECUTIONS = 2_000
"""Of more, the top K are found by a few columns, and only then read in full."""
_DEEPEST_TOP = 20_000
_PAIRS_KEPT = 1000
_TIES = ("rank", "start_us", "name", "id")
_PAIR_TIES = ("rank", "start_us", "baseline_start_us")


def calls(views: Views, wanted: KernelQuery, baseline: Views | None = None) -> Table:
    require_rows(views, baseline, wanted)
    if baseline is not None:
        return _compared_calls(views, wanted, baseline)
    columns, chosen = call_columns(views.counter_names), executions(wanted)
    order = partial(order_clause, default_sort="duration_us", columns=columns, ties=_TIES)
    if _wants_few_of_many(wanted, views):
        narrow = executions(
            wanted, [*_TIES, Sort.parse(wanted.sort or "duration_us", columns, TEXTS).column]
        )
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
    if not selects_whole_groups(wanted) and _are_many(wanted, views, baseline):
        from inferprof.analysis.kernels.pairing import paired

        return len(paired(views, baseline, executions(wanted, ())).new)
    each_side = f"""SELECT worker, name, sum(count) AS count
        FROM ({selected_groups(wanted)}) JOIN ({WORKERS}) USING (rank) GROUP BY ALL"""
    pairs = f"""SELECT coalesce(sum(greatest(new.count, old.count)), 0)
        FROM ({each_side}) AS new FULL JOIN old USING (worker, name)"""
    return int(next(views.table(pairs, old=(baseline, each_side)).rows())[0])


def prepare_pairs(views: Views, wanted: KernelQuery, baseline: Views) -> None:
    """Works out now what another order or filter of compared executions would wait for."""
    from inferprof.analysis.kernels.pairing import paired
    from inferprof.analysis.kernels.sorted_pairs import durations_us

    require_rows(views, baseline, wanted)
    if _are_many(wanted, views, baseline):
        paired(views, baseline, executions(wanted, ()))
        for side in (views, baseline):
            durations_us(side)
            for query in (executions(wanted), with_column(side, "limit_us")):
                side.cursor(query).close()  # The first use of a stored view checks all its bytes.


def _compared_calls(views: Views, wanted: KernelQuery, baseline: Views) -> Table:
    """The n-th execution of a name on the n-th rank is paired with the baseline's."""
    counters = [name for name in views.counter_names if name in baseline.counter_names]
    leading = ("rank", "step", "name", "type", "unit")
    trailing = (*ARGUMENT_COLUMNS, *LIMIT_TEXTS, *CALL_DETAILS)
    cells = {
        **_of_either(leading),
        **compared((*CALL_FIGURES, *LIMIT_FIGURES, *counters)),
        **_of_either(trailing),
        **{f"baseline_{name}": f"old.{name}" for name in ARGUMENT_COLUMNS},
    }
    order = partial(
        order_clause, default_sort="diff_duration_us", columns=[*cells], ties=_PAIR_TIES
    )
    if _wants_few_of_many(wanted, views, baseline):
        sort = Sort.parse(wanted.sort or "diff_duration_us", [*cells], TEXTS)
        open_both(views, baseline, "FROM kernel_limits")
        first = _first_pairs(views, wanted, baseline, sort, sort.column in (*leading, *trailing))
        new, old = _of_pairs(views, first, "new"), _of_pairs(baseline, first, "old")
        wanted = replace(wanted, skip=0)
    else:
        new = old = _numbered(wanted)
    query = f"SELECT {listed(cells)} FROM ({new}) AS new FULL JOIN old ON new.pair = old.pair"
    return views.table(f"FROM ({query}) {order(wanted)}", [*cells], old=(baseline, old))


def _numbered(wanted: KernelQuery) -> str:
    return f"""
        SELECT *, {{'worker': worker, 'name': name,
            'number': row_number() OVER (PARTITION BY rank, name ORDER BY start_ns, id)}} AS pair
        FROM ({executions(wanted)}) JOIN ({WORKERS}) USING (rank)"""


def _wants_few_of_many(wanted: KernelQuery, *sides: Views) -> bool:
    few = wanted.top is not None and 0 < wanted.top <= _DEEPEST_TOP
    return few and _are_many(wanted, *sides)


def _are_many(wanted: KernelQuery, *sides: Views) -> bool:
    return any(count_executions(side, wanted) > MANY_EXECUTIONS for side in sides)


def _first_pairs(
    views: Views, wanted: KernelQuery, baseline: Views, sort: Sort, of_either: bool
) -> list[dict[str, Any]]:
    from inferprof.analysis.kernels.sorted_pairs import sorted_pairs

    query, end = executions(wanted, ()), wanted.skip + (wanted.top or 0)
    # The following pages are found with this one.
    count = ceil(end / _PAIRS_KEPT) * _PAIRS_KEPT
    read = executions(wanted, [of_one_side(sort.column)])
    found = views.pickled(
        [query, sort, count, *views.identity_for(read), *baseline.identity_for(read)],
        lambda: sorted_pairs(views, baseline, query, sort, count, of_either=of_either),
    )
    return found[wanted.skip : end]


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
    return listed_executions(views, [row["identity"] for row in rows], starts_ns)


def _of_either(names: Iterable[str]) -> dict[str, str]:
    return {name: f"if(new.rank IS NULL, old.{name}, new.{name})" for name in names}
