"""The kernels that a query selects: one by one, in groups, and counted."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

from inferprof.analysis.kernels.selection import Filter, KernelQuery, Selection, filtered
from inferprof.analysis.tables.choices import values_in
from inferprof.capture.schema import ARGUMENT_COLUMNS
from inferprof.errors import InputError, one_of
from inferprof.views import Views, known_views, per_target
from inferprof.views.kernels.groups import (
    GROUP_KEYS,
    LIMIT_AMOUNTS,
    LIMIT_TEXTS,
    grouped,
    regrouped,
    with_limits,
)

WORKERS = "SELECT rank, row_number() OVER (ORDER BY rank) AS worker FROM devices GROUP BY rank"
LIMIT_FIGURES = ("limit_us", "predicted_us", "efficiency", "headroom_us")
_PLACE = ("layer", "module")
_NO_MODULES = "SELECT NULL::BIGINT AS id, NULL::BIGINT AS layer, NULL::VARCHAR AS module LIMIT 0"
_OF_LIMITS = {*LIMIT_AMOUNTS, *LIMIT_FIGURES, *LIMIT_TEXTS}
_OF_GROUPS = {*GROUP_KEYS, *LIMIT_TEXTS}
_OF_DURATIONS = {"id", "rank", "step", "kind", "class", "duration_us"}
CALL_FIGURES = ("start_us", "duration_us", "wait_us", "blocks")
CALL_DETAILS = (
    *("suspect_counters", "level", "class", "kind", "operator", "device", "stream"),
    *("flops", "moved_bytes", "id", *_PLACE),
)


def call_columns(counters: Sequence[str]) -> tuple[str, ...]:
    first = ("rank", "step", "name", "type", "unit", *CALL_FIGURES, *ARGUMENT_COLUMNS)
    return (*first, *LIMIT_FIGURES, *LIMIT_TEXTS, *counters, *CALL_DETAILS)


def executions(wanted: KernelQuery, read: Collection[str] | None = None) -> str:
    """The selected kernels that pass the filters, with the fields of `calls`.

    Naming the fields that will be `read` may save the joins to the kernels' limits and modules.
    """
    everything = (*LIMIT_TEXTS, *_PLACE)
    needed = {*(everything if read is None else read), *(each.column for each in wanted.filters)}
    spared, of_place = {}, _filters_of_place(wanted)
    is_narrow = read is not None and needed <= {*_OF_DURATIONS, *_OF_LIMITS, *_PLACE}
    narrow = f"""SELECT *, NULL::BIGINT AS start_ns, NULL::BIGINT AS wait_ns
        FROM ({_durations(of_place)})"""
    if needed.isdisjoint(_OF_LIMITS):
        spared["kernel_limits"] = narrow if is_narrow and of_place else "FROM kernels"
    elif is_narrow:
        spared["kernel_limits"] = with_limits(narrow)
    if of_place:
        spared["kernel_modules"] = filtered("FROM kernel_modules", of_place)
    elif needed.isdisjoint(_PLACE):
        spared["kernel_modules"] = _NO_MODULES
    calls = known_views()["calls"].over(**spared) if spared else "FROM calls"
    return filtered(f"FROM ({calls}) WHERE {wanted.selection.where}", wanted.filters)


def _filters_of_place(wanted: KernelQuery) -> list[Filter]:
    """Those that keep only kernels with a row in `kernel_modules`."""
    return [each for each in wanted.filters if each.column in _PLACE and each.text]


def _durations(of_place: Sequence[Filter]) -> str:
    """The rows of `kernel_durations` that pass these filters."""
    if not of_place:
        return "FROM kernel_durations"
    chosen = filtered("FROM kernel_modules", of_place)
    return f"FROM kernel_durations SEMI JOIN ({chosen}) USING (id)"


def with_column(views: Views, name: str) -> str:
    """Every kernel that has a value in this field of `calls`, with its `id`."""
    if name in _PLACE:
        return "FROM kernel_modules"
    if name in _OF_LIMITS and views.has_stored("limit_figures"):
        return "FROM limit_figures"
    return executions(KernelQuery(Selection("all")), [name])


def listed_executions(views: Views, ids: Sequence[int], starts_ns: Collection[int | None]) -> str:
    """Those with these ids. The store skips to the times at which they start."""
    known = [each for each in starts_ns if each is not None]
    when = f"start_ns IN {known}{' OR start_ns IS NULL' * (None in starts_ns)}"
    places = f"FROM kernel_modules WHERE id IN {ids}"
    if not views.has_stored("rank_modules"):
        from inferprof.views.modules.rows import modules_of

        places = modules_of(views, ids)
    calls = known_views()["calls"].over(kernel_modules=places)
    return f"FROM ({calls}) WHERE ({when}) AND id IN {ids}"


def selected_groups(wanted: KernelQuery) -> str:
    """The groups of `executions`: the stored ones, unless the query tells their kernels apart."""
    of_place = _filters_of_place(wanted)
    others = [each for each in wanted.filters if each not in of_place]
    if not {each.column for each in others} <= _OF_GROUPS:
        return grouped(executions(wanted, (*GROUP_KEYS, *LIMIT_TEXTS)))
    groups = "FROM kernel_group_limits"
    if not selects_whole_groups(wanted):
        where = replace(wanted.selection, phase=None).where
        groups = regrouped(f"FROM ({_durations(of_place)}) WHERE {where}")
    return filtered(replace(wanted.selection, step=None).of_groups(groups), others)


def stored_groups(views: Views, wanted: KernelQuery) -> str:
    """As `selected_groups`. Each chart, grouping and order shares one pass over the kernels."""
    groups = selected_groups(wanted)
    return groups if selects_whole_groups(wanted) else views.stored(groups)


def selects_whole_groups(wanted: KernelQuery) -> bool:
    return wanted.selection.step is None and {each.column for each in wanted.filters} <= _OF_GROUPS


def count_executions(views: Views, wanted: KernelQuery) -> int:
    if selects_whole_groups(wanted):
        return _counter(views)(f"SELECT sum(count) FROM ({selected_groups(wanted)})")
    return _counter(views)(f"SELECT count(*) FROM ({executions(wanted, ())})")


@per_target
def _counter(views: Views) -> Callable[[str], int]:
    """One page of a table asks several times, and a count may take a pass over all kernels."""
    return lru_cache(16)(lambda query: int(views.value(query) or 0))


def open_both(views: Views, baseline: Views, query: str) -> None:
    """Under a new target, each side would else work out the query's views when its turn comes."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda side: side.cursor(query).close(), (views, baseline)))


def require_rows(views: Views, baseline: Views | None, wanted: KernelQuery) -> None:
    """An empty result is an error that names what is there."""
    sides = [views] if baseline is None else [views, baseline]
    if baseline is not None and _filters_of_place(wanted):
        open_both(views, baseline, "FROM kernel_modules")
    for each in wanted.filters:
        counters = set.intersection(*(set(side.counter_names) for side in sides))
        one_of("filter column", each.column, call_columns(sorted(counters)))
    if baseline is not None:
        # A kind or a name may be new or gone, but a rank, step or phase must be on both sides.
        any_kind = replace(wanted.selection, kind="all")
        for side, what in ((views, "The capture"), (baseline, "The baseline")):
            if not count_executions(side, KernelQuery(any_kind)):
                any_kind.require_kernels(side, what)
    if any(count_executions(side, wanted) for side in sides):
        return
    wanted.selection.require_kernels(views)
    for count, each in enumerate(wanted.filters):
        before = executions(replace(wanted, filters=wanted.filters[:count]))
        if not views.value(f"SELECT true FROM ({before}) WHERE {each.condition} LIMIT 1"):
            raise InputError(
                f"No selected kernel has '{each.text}' in its {each.column}. "
                f"They have: {values_in(views, each.column, f'({before})')}."
            )
