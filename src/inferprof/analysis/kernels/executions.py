"""The kernels that a query selects: one by one, in groups, and counted."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from inferprof.analysis.kernels.selection import KernelQuery, filtered
from inferprof.analysis.tables.choices import values_in
from inferprof.capture.schema import ARGUMENT_COLUMNS
from inferprof.errors import InputError, one_of
from inferprof.views import Views, known_views, per_target
from inferprof.views.kernels.groups import GROUP_KEYS, LIMIT_AMOUNTS, LIMIT_TEXTS, grouped

LIMIT_FIGURES = ("limit_us", "predicted_us", "efficiency", "headroom_us")
_PLACE = ("layer", "module")
_NO_MODULES = "SELECT NULL::BIGINT AS id, NULL::BIGINT AS layer, NULL::VARCHAR AS module LIMIT 0"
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
    spared = {}
    if needed.isdisjoint((*LIMIT_AMOUNTS, *LIMIT_FIGURES, *LIMIT_TEXTS)):
        spared["kernel_limits"] = "FROM kernels"
    if needed.isdisjoint(_PLACE):
        spared["kernel_modules"] = _NO_MODULES
    calls = known_views()["calls"].over(**spared) if spared else "FROM calls"
    return filtered(f"FROM ({calls}) WHERE {wanted.selection.where}", wanted.filters)


def listed_executions(ids: Sequence[int], starts_ns: Collection[int | None]) -> str:
    """Those with these ids. The store skips to the times at which they start."""
    known = [each for each in starts_ns if each is not None]
    when = f"start_ns IN {known}{' OR start_ns IS NULL' * (None in starts_ns)}"
    calls = known_views()["calls"].over(kernel_modules=f"FROM kernel_modules WHERE id IN {ids}")
    return f"FROM ({calls}) WHERE ({when}) AND id IN {ids}"


def selected_groups(wanted: KernelQuery) -> str:
    """The groups of `executions`: the stored ones, unless the query tells their kernels apart."""
    if _selects_whole_groups(wanted):
        return filtered(wanted.selection.of_groups("FROM kernel_group_limits"), wanted.filters)
    return grouped(executions(wanted, LIMIT_TEXTS))


def _selects_whole_groups(wanted: KernelQuery) -> bool:
    filtered_by = {each.column for each in wanted.filters}
    return wanted.selection.step is None and filtered_by <= {*GROUP_KEYS, *LIMIT_TEXTS}


def count_executions(views: Views, wanted: KernelQuery) -> int:
    if _selects_whole_groups(wanted):
        return _counter(views)(f"SELECT sum(count) FROM ({selected_groups(wanted)})")
    return _counter(views)(f"SELECT count(*) FROM ({executions(wanted, ())})")


@per_target
def _counter(views: Views) -> Callable[[str], int]:
    """One page of a table asks several times, and a count may take a pass over all kernels."""
    return lru_cache(16)(lambda query: int(views.value(query) or 0))


def require_rows(views: Views, baseline: Views | None, wanted: KernelQuery) -> None:
    """An empty result is an error that names what is there."""
    sides = [views] if baseline is None else [views, baseline]
    for each in wanted.filters:
        counters = set.intersection(*(set(side.counter_names) for side in sides))
        one_of("filter column", each.column, call_columns(sorted(counters)))
    if baseline is not None:
        # A kind or a name may be new or gone, but a rank, step or phase must be on both sides.
        any_kind = replace(wanted.selection, kind="all")
        any_kind.require_kernels(views)
        any_kind.require_kernels(baseline, "The baseline")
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
