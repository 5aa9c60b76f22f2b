"""All that is known of one event."""

from dataclasses import asdict
from typing import Any

from inferprof.analysis.kernels.executions import call_columns, executions
from inferprof.analysis.kernels.selection import KernelQuery, Selection
from inferprof.analysis.requests.table import requests
from inferprof.analysis.steps.table import steps
from inferprof.analysis.timeline.sources import Source
from inferprof.capture.database import literal
from inferprof.errors import InputError
from inferprof.views import Views
from inferprof.views.target.chips import chips

_MATMUL_RECORD = (
    *("type", "input_shapes", "input_dtypes", "input_formats"),
    *("output_shapes", "output_dtypes", "name", "hf32"),
)


def details(
    views: Views, source: Source, rank: int | None, tag: str, start_ns: int, duration_ns: int
) -> dict[str, Any]:
    """Its `fields`, and for a matmul whose sizes are recorded, the planner's as `matmul`."""
    at = f"start_ns = {views.capture.origin_ns + start_ns} AND duration_ns = {duration_ns}"
    if source == "kernel":
        return _kernel(views, rank, f"{at} AND coalesce(stream::VARCHAR, '') = {literal(tag)}")
    if source == "request":
        found = [row for row in requests(views) if row["id"] == tag]
    elif source == "step":
        found = [row for row in steps(views, rank) if str(row["step"]) == tag]
    else:
        found = views.rows(
            f"""SELECT name, category, {start_ns / 1000} AS start_us,
                duration_ns / 1000 AS duration_us, rank, step, request, process, thread
            FROM spans WHERE {at} AND coalesce(thread, '') = {literal(tag)}"""
        )
    return {"fields": _first(found, source)}


def _first(found: list[dict[str, Any]], source: Source) -> dict[str, Any]:
    if not found:
        raise InputError(f"This capture has no such {source}.")
    return found[0]


def _kernel(views: Views, rank: int | None, condition: str) -> dict[str, Any]:
    from inferprof.limits.matmul import recorded_matmul
    from inferprof.limits.matmul.problem import format_axes

    of_rank = executions(KernelQuery(Selection("all", rank)))
    row = _first(views.rows(f"FROM ({of_rank}) WHERE {condition} LIMIT 1"), "kernel")
    fields = {name: row[name] for name in call_columns(views.counter_names)}
    problem = recorded_matmul(*(row[name] for name in _MATMUL_RECORD))
    if problem is None:
        return {"fields": fields}
    matmul = asdict(problem) | {
        "batch_a": format_axes(problem.batch_a),
        "batch_b": format_axes(problem.batch_b),
    }
    found = chips(views).get(row["rank"])
    return {"fields": fields, "matmul": matmul | {"target": found and found.chip.name}}
