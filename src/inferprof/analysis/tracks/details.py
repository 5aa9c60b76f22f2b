"""All that is known of one event."""

from dataclasses import asdict
from typing import Any

from inferprof.analysis.chips import chips
from inferprof.analysis.executions import call_columns, executions
from inferprof.analysis.requests import requests
from inferprof.analysis.selection import Selection, View
from inferprof.analysis.steps import steps
from inferprof.analysis.tracks.sources import Source
from inferprof.capture.database import literal
from inferprof.capture.store import Capture
from inferprof.errors import InputError
from inferprof.limits.matmul import recorded_matmul
from inferprof.limits.matmul.problem import format_axes

_MATMUL_RECORD = (
    *("type", "input_shapes", "input_dtypes", "input_formats"),
    *("output_shapes", "output_dtypes", "name", "hf32"),
)
Row = dict[str, Any]


def details(
    capture: Capture, source: Source, rank: int | None, tag: str, start_ns: int, duration_ns: int
) -> dict[str, Any]:
    """Its `fields`, and for a matmul whose sizes are recorded, the planner's as `matmul`."""
    at = f"start_ns = {capture.origin_ns + start_ns} AND duration_ns = {duration_ns}"
    if source == "kernel":
        return _kernel(capture, rank, f"{at} AND coalesce(stream::VARCHAR, '') = {literal(tag)}")
    if source == "request":
        found = [row for row in requests(capture) if row["id"] == tag]
    elif source == "step":
        found = [row for row in steps(capture, rank) if str(row["step"]) == tag]
    else:
        found = capture.rows(
            f"""SELECT name, category, {start_ns / 1000} AS start_us,
                duration_ns / 1000 AS duration_us, rank, step, request, process, thread
            FROM spans WHERE {at} AND coalesce(thread, '') = {literal(tag)}"""
        )
    return {"fields": _first(found, source)}


def _first(found: list[Row], source: Source) -> Row:
    if not found:
        raise InputError(f"This capture has no such {source}.")
    return found[0]


def _kernel(capture: Capture, rank: int | None, condition: str) -> dict[str, Any]:
    of_rank = executions(capture, View(Selection("all", rank)))
    row = _first(capture.rows(f"FROM ({of_rank}) WHERE {condition} LIMIT 1"), "kernel")
    fields = {name: row[name] for name in call_columns(capture.counter_names)}
    problem = recorded_matmul(*(row[name] for name in _MATMUL_RECORD))
    if problem is None:
        return {"fields": fields}
    matmul = asdict(problem) | {
        "batch_a": format_axes(problem.batch_a),
        "batch_b": format_axes(problem.batch_b),
    }
    found = capture.once(chips).get(row["rank"])
    return {"fields": fields, "matmul": matmul | {"target": found and found.chip.name}}
