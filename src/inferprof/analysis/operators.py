"""Kernels in groups (`ops`) and one by one (`calls`), alone or beside a baseline's.

Filters come first, then the comparison, then the order, and the cut to the top K last.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from inferprof.analysis.executions import (
    ARGUMENTS,
    CALL_DETAILS,
    CALL_FIGURES,
    LIMIT_FIGURES,
    call_columns,
    count_executions,
    executions,
    require_rows,
    selected_tallies,
)
from inferprof.analysis.kernel_limits import LIMIT_TEXTS, limited_tallies
from inferprof.analysis.selection import View, one_of, ordering, sort_column
from inferprof.analysis.tallies import exact_sum
from inferprof.capture.database import identifier
from inferprof.capture.store import Capture
from inferprof.table import Table

GROUPINGS = {
    "type": ("type", "unit"),
    "name": ("name",),
    "shape": ("name", "input_shapes", "unit"),
    "unit": ("unit",),
    "class": ("class",),
}
MANY_EXECUTIONS = 100_000
"""Of more, the top K are found by a few columns, and only then read in full."""
_DEEPEST_TOP = 20_000
_GROUP_FIGURES = (
    *("count", "total_us", "avg_us", "min_us", "max_us", "share"),
    *(*LIMIT_FIGURES, "limited_us"),
)
# What a side lacks took no time; its average and extremes do not exist.
_ZERO_WHEN_ABSENT = ("count", "total_us", "share", "duration_us")
_TEXTS = (
    *("name", "type", "unit", *ARGUMENTS, *LIMIT_TEXTS),
    *("class", "kind", "operator", "suspect_counters"),
)
_WORKERS = "SELECT rank, row_number() OVER (ORDER BY rank) AS worker FROM devices GROUP BY rank"
_PAIR_TIES = ("rank", "start_us", "baseline_start_us")
_IDENTITY = "hash(rank, device, stream, step, name, start_ns, duration_ns)"
_Cells = Mapping[str, str]
"""SQL, by the name of its column."""


def ops(capture: Capture, by: str, view: View, baseline: Capture | None = None) -> Table:
    one_of("grouping", by, tuple(GROUPINGS))
    keys = GROUPINGS[by]
    require_rows(capture, baseline, view)
    if baseline is None:
        query = _groups(capture, {key: key for key in keys}, view)
        columns = (*keys, *_GROUP_FIGURES, *LIMIT_TEXTS)
        return capture.table(f"FROM ({query}) {_order(view, 'total_us', columns, keys)}")
    # What only one side records, as units at Ascend's Level0, would make every group a new one.
    shared = {
        key: key if _records(capture, key) == _records(baseline, key) else "NULL::VARCHAR"
        for key in keys
    }
    query = _groups(capture, shared, view)
    cells = {key: f"coalesce(new.{key}, old.{key})" for key in keys} | _compared(_GROUP_FIGURES)
    cells |= {name: f"new.{name}" for name in LIMIT_TEXTS}
    same = " AND ".join(f"new.{key} IS NOT DISTINCT FROM old.{key}" for key in keys)
    return capture.table(
        f"""FROM (SELECT {_listed(cells)} FROM ({query}) AS new FULL JOIN old ON {same})
        {_order(view, "diff_total_us", list(cells), keys)}""",
        old=(baseline, _groups(baseline, shared, view)),
    )


def _records(capture: Capture, key: str) -> bool:
    return bool(capture.value(f"SELECT count({key}) FROM ({limited_tallies(capture)})"))


def _groups(capture: Capture, keys: _Cells, view: View) -> str:
    """A group's limit is that of its kernels that have one, which took `limited_us`."""
    whole_ns = f"SELECT sum(total_ns) FROM ({selected_tallies(capture, View(view.selection))})"
    limit_us, limited_us = (
        exact_sum("limit_us"),
        "(sum(total_ns) FILTER (limit_us NOT NULL) / 1000)",
    )
    return f"""
        SELECT {_listed(keys)}, sum(count)::BIGINT AS count, sum(total_ns) / 1000 AS total_us,
            total_us / sum(count) AS avg_us, min(min_ns) / 1000 AS min_us,
            max(max_ns) / 1000 AS max_us, sum(total_ns) / nullif(({whole_ns}), 0) AS share,
            {limit_us} AS limit_us, {exact_sum("predicted_us")} AS predicted_us,
            CASE WHEN {limit_us} <= {limited_us} THEN {limit_us} / {limited_us} END AS efficiency,
            {exact_sum("if(limit_note IS NULL, total_ns / 1000 - limit_us, NULL)")} AS headroom_us,
            {limited_us} AS limited_us,
            CASE WHEN sum(limit_us) FILTER (bound = 'compute') > sum(limit_us) / 2 THEN 'compute'
                ELSE max(bound) END AS bound,
            CASE WHEN min(plan) = max(plan) THEN min(plan) END AS plan,
            max(limit_note) AS limit_note
        FROM ({selected_tallies(capture, view)}) GROUP BY {", ".join(keys.values())}"""


def calls(capture: Capture, view: View, baseline: Capture | None = None) -> Table:
    require_rows(capture, baseline, view)
    if baseline is not None:
        return _compared_calls(capture, view, baseline)
    columns, chosen = call_columns(capture.counter_names), executions(capture, view)
    order = _order(view, "duration_us", columns, ("rank", "start_us", "name"))
    if _wants_few_of_many(view, capture):
        narrow = executions(capture, view, [sort_column(view.sort or "duration_us")])
        chosen = _starting_like(
            capture, view, capture.rows(f"SELECT start_us FROM ({narrow}) {order}")
        )
    return capture.table(f"SELECT {', '.join(map(identifier, columns))} FROM ({chosen}) {order}")


def count_calls(capture: Capture, view: View, baseline: Capture | None = None) -> int:
    """How many rows `calls` has before the cut to the top K."""
    if baseline is None:
        return count_executions(capture, view)
    new, old = (
        f"""SELECT worker, name, sum(count) AS count
        FROM ({selected_tallies(side, view)}) JOIN ({_WORKERS}) USING (rank) GROUP BY ALL"""
        for side in (capture, baseline)
    )
    pairs = f"""SELECT coalesce(sum(greatest(new.count, old.count)), 0)
        FROM ({new}) AS new FULL JOIN old USING (worker, name)"""
    return int(next(capture.table(pairs, old=(baseline, old)).rows())[0])


def _compared_calls(capture: Capture, view: View, baseline: Capture) -> Table:
    """The n-th execution of a name on the n-th rank is paired with the baseline's."""
    counters = [name for name in capture.counter_names if name in baseline.counter_names]
    cells = {
        **_of_either(("rank", "step", "name", "type", "unit")),
        **_compared((*CALL_FIGURES, *LIMIT_FIGURES, *counters)),
        **_of_either((*ARGUMENTS, *LIMIT_TEXTS, *CALL_DETAILS)),
        **{f"baseline_{name}": f"old.{name}" for name in ARGUMENTS},
    }
    order = _order(view, "diff_duration_us", list(cells), _PAIR_TIES)
    if _wants_few_of_many(view, capture, baseline):
        first = _first_pairs(capture, view, baseline, cells, order)
        new, old = _of_pairs(capture, view, first, "new"), _of_pairs(baseline, view, first, "old")
    else:
        new, old = _numbered(capture, view), _numbered(baseline, view)
    query = f"SELECT {_listed(cells)} FROM ({new}) AS new FULL JOIN old ON new.pair = old.pair"
    return capture.table(f"FROM ({query}) {order}", old=(baseline, old))


def _numbered(capture: Capture, view: View) -> str:
    return f"""
        SELECT *, {{'worker': worker, 'name': name,
            'number': row_number() OVER (PARTITION BY rank, name ORDER BY start_ns)}} AS pair
        FROM ({executions(capture, view)}) JOIN ({_WORKERS}) USING (rank)"""


def _wants_few_of_many(view: View, *sides: Capture) -> bool:
    few = view.top is not None and 0 < view.top <= _DEEPEST_TOP
    return few and any(count_executions(side, view) > MANY_EXECUTIONS for side in sides)


def _first_pairs(
    capture: Capture, view: View, baseline: Capture, cells: _Cells, order: str
) -> list[dict[str, Any]]:
    """In `order`: each side's `identity` and `start_us`."""
    from inferprof.analysis.pairing import paired

    sort = sort_column(view.sort or "diff_duration_us")
    read = {"rank", "start_us", sort.removeprefix("baseline_").removeprefix("diff_")}
    new, old = (
        f"""SELECT hash(worker, name) AS series, {_IDENTITY} AS identity,
            {", ".join(map(identifier, read))}
        FROM ({executions(side, view, read)}) JOIN ({_WORKERS}) USING (rank)"""
        for side in (capture, baseline)
    )
    keys = {name: cells[name] for name in (sort, *_PAIR_TIES)}
    return capture.rows(
        f"SELECT new, old FROM (SELECT new, old, {_listed(keys)} FROM pairs) {order}",
        pairs=paired((capture, new), (baseline, old)),
    )


def _of_pairs(capture: Capture, view: View, pairs: Sequence[dict[str, Any]], side: str) -> str:
    """As `_numbered`, for one side of some pairs."""
    own = {number: pair[side] for number, pair in enumerate(pairs) if pair[side]}
    identities = [row["identity"] for row in own.values()]
    wanted = (
        f"SELECT unnest({list(own)}::INT[]) AS pair, unnest({identities}::UBIGINT[]) AS identity"
    )
    return f"""SELECT DISTINCT ON (pair) * FROM ({_starting_like(capture, view, own.values())})
        JOIN ({wanted}) ON identity = {_IDENTITY}"""


def _starting_like(capture: Capture, view: View, rows: Iterable[dict[str, Any]]) -> str:
    """The executions that start when one of the rows does. The store skips to them."""
    starts_us = {row["start_us"] for row in rows}
    starts_ns = [capture.origin_ns + round(1000 * each) for each in starts_us - {None}]
    unknown = " OR start_ns IS NULL" * (None in starts_us)
    return f"FROM ({executions(capture, view)}) WHERE start_ns IN {starts_ns}{unknown}"


def _of_either(names: Iterable[str]) -> dict[str, str]:
    return {name: f"if(new.rank IS NULL, old.{name}, new.{name})" for name in names}


def _compared(figures: Iterable[str]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for name in figures:
        new, old = (f"{side}.{identifier(name)}" for side in ("new", "old"))
        if name in _ZERO_WHEN_ABSENT:
            new, old = f"coalesce({new}, 0)", f"coalesce({old}, 0)"
        cells |= {name: new, f"baseline_{name}": old, f"diff_{name}": f"{new} - {old}"}
    return cells


def _listed(cells: _Cells) -> str:
    return ", ".join(f"{cell} AS {identifier(name)}" for name, cell in cells.items())


def _order(view: View, default_sort: str, columns: Sequence[str], ties: Sequence[str]) -> str:
    """The ORDER BY and LIMIT clauses."""
    order = ", ".join([ordering(view.sort or default_sort, columns, _TEXTS), *ties])
    limit = "" if view.top is None or view.top < 0 else f"LIMIT {view.top:d}"
    return f"ORDER BY {order} {limit}"
