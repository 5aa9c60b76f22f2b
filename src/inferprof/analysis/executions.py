"""The kernels that a view selects: one by one, as tallies, and counted."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from inferprof.analysis.kernel_limits import (
    AMOUNTS,
    LIMIT_TEXTS,
    limited_kernels,
    limited_tallies,
    over_costs,
    tallied_with_limits,
)
from inferprof.analysis.selection import View, filtered, one_of, values_in
from inferprof.analysis.tallies import KEYS
from inferprof.capture.store import Capture
from inferprof.errors import InputError

LIMIT_FIGURES = ("limit_us", "predicted_us", "efficiency", "headroom_us")
ARGUMENTS = tuple(
    f"{side}_{what}" for side in ("input", "output") for what in ("shapes", "dtypes", "formats")
)
CALL_FIGURES = ("start_us", "duration_us", "wait_us", "blocks")
CALL_DETAILS = (
    *("suspect_counters", "level", "class", "kind", "operator", "device", "stream"),
    *("flops", "moved_bytes"),
)


def call_columns(counters: Sequence[str]) -> tuple[str, ...]:
    first = ("rank", "step", "name", "type", "unit", *CALL_FIGURES, *ARGUMENTS)
    return (*first, *LIMIT_FIGURES, *LIMIT_TEXTS, *counters, *CALL_DETAILS)


def executions(capture: Capture, view: View, read: Collection[str] | None = None) -> str:
    """The selected kernels that pass the filters, with the fields of `calls`.

    Naming the fields that will be `read` may save the join to the kernels' limits.
    """
    needed = {*(LIMIT_TEXTS if read is None else read), *(each.column for each in view.filters)}
    has_limits = needed & {*AMOUNTS, *LIMIT_FIGURES, *LIMIT_TEXTS}
    kernels = limited_kernels(capture) if has_limits else over_costs({})
    return filtered(
        f"""SELECT *, (start_ns - {capture.origin_ns}) / 1000 AS start_us,
            duration_ns / 1000 AS duration_us, wait_ns / 1000 AS wait_us,
            CASE WHEN limit_note IS NULL THEN limit_us / nullif(duration_us, 0) END AS efficiency,
            CASE WHEN limit_note IS NULL THEN duration_us - limit_us END AS headroom_us
        FROM (FROM ({kernels}) WHERE {view.selection.where})
        LEFT JOIN (SELECT rank, min(level) AS level FROM devices GROUP BY rank) USING (rank)""",
        view.filters,
    )


def selected_tallies(capture: Capture, view: View) -> str:
    """The tallies of `executions`: the stored ones, unless the view tells their kernels apart."""
    filtered_by = {each.column for each in view.filters}
    if view.selection.step is None and filtered_by <= {*KEYS, *LIMIT_TEXTS}:
        return filtered(view.selection.of_tallies(limited_tallies(capture)), view.filters)
    return tallied_with_limits(executions(capture, view))


def count_executions(capture: Capture, view: View) -> int:
    return int(capture.value(f"SELECT sum(count) FROM ({selected_tallies(capture, view)})") or 0)


def require_rows(capture: Capture, baseline: Capture | None, view: View) -> None:
    """An empty result is an error that names what is there."""
    sides = [capture] if baseline is None else [capture, baseline]
    for each in view.filters:
        counters = set.intersection(*(set(side.counter_names) for side in sides))
        one_of("filter column", each.column, call_columns(sorted(counters)))
    if baseline is not None:
        # A kind or a name may be new or gone, but a rank, step or phase must be on both sides.
        any_kind = replace(view.selection, kind="all")
        any_kind.require_kernels(capture)
        any_kind.require_kernels(baseline, "The baseline")
    if any(count_executions(side, view) for side in sides):
        return
    view.selection.require_kernels(capture)
    for count, each in enumerate(view.filters):
        before = executions(capture, replace(view, filters=view.filters[:count]))
        if not capture.value(f"SELECT true FROM ({before}) WHERE {each.condition} LIMIT 1"):
            raise InputError(
                f"No selected kernel has '{each.text}' in its {each.column}. "
                f"They have: {values_in(capture, each.column, f'({before})')}."
            )
