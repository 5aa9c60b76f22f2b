"""What a request was doing from moment to moment: its steps, others', and the time between."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypedDict, cast

from inferprof.analysis.requests.table import require_requests
from inferprof.capture.database import literal
from inferprof.errors import InputError
from inferprof.table import Table
from inferprof.views import Views

COLUMNS = (
    *("start_ms", "duration_ms", "activity", "rank", "step", "phase", "requests", "tokens"),
    "milestone",
)
_Fields = dict[str, Any]


class Activity(TypedDict):
    """An interval of a request's time. One within a step also has the step's other COLUMNS."""

    activity: str
    start_ms: float
    duration_ms: float
    milestone: str | None
    after_first_token_ms: float
    """In the interval that has that milestone."""


def request_activity(views: Views, request_id: str) -> Table:
    """The intervals add up to the request's recorded time. `start_ms` counts from its arrival."""
    require_requests(views, request_id)
    if not (rows := activities(views, [request_id])[request_id]):
        raise InputError(f"Nothing is recorded of when request {request_id} was served.")
    return Table.from_dicts(rows, COLUMNS)


def activities(views: Views, request_ids: Sequence[str]) -> dict[str, list[Activity]]:
    """As `request_activity` for each, but faster."""
    wanted = f"FROM request_latencies WHERE id IN [{', '.join(map(literal, request_ids))}]"
    steps = defaultdict(list)
    for step in _steps_around(views, wanted):
        steps[step["id"]].append(step)
    return {request["id"]: _rows(request, steps[request["id"]]) for request in views.rows(wanted)}


def _rows(request: _Fields, steps: list[_Fields]) -> list[Activity]:
    marks = _milestones(request)
    own = [time for step in steps if step["work"] for time in (step["start_ns"], step["end_ns"])]
    if not (times := [*marks.values(), *filter(None, own)]):
        return []
    first_ns, last_ns = marks.get("arrival", min(times)), marks.get("end", max(times))
    token_ns = marks.get("first_token", first_ns)
    rows = [
        row
        | {
            "start_ms": (row["from_ns"] - first_ns) / 1e6,
            "duration_ms": (row["to_ns"] - row["from_ns"]) / 1e6,
            "milestone": _reached(marks, row["from_ns"], row["to_ns"]),
            "after_first_token_ms": (row["from_ns"] < token_ns)
            * max(row["to_ns"] - token_ns, 0)
            / 1e6,
        }
        for row in _intervals(steps, marks, first_ns, last_ns)
    ]
    return cast("list[Activity]", rows)


def _milestones(request: _Fields) -> dict[str, int]:
    """A source with no times is laid out from 0."""
    names = ("arrival", "queued", "scheduled", "first_token", "end")
    marks = {name: request[f"{name}_ns"] for name in names if request[f"{name}_ns"] is not None}
    arrival_ns = marks.get("arrival", 0)
    for name, column in (("first_token", "ttft_ns"), ("end", "e2e_ns")):
        if request[column] is not None:
            marks |= {"arrival": arrival_ns, name: arrival_ns + request[column]}
    return marks


def _steps_around(views: Views, requests: str) -> list[_Fields]:
    """Each request's steps, and the others of the scheduler that it was waiting for at the time."""
    return views.rows(
        f"""
        WITH own AS MATERIALIZED (
            SELECT id, arrival_ns, served.*
            FROM request_steps AS served JOIN ({requests}) ON request = id),
        stays AS (
            SELECT id, rank, arrival_ns, max(start_ns) AS last_ns FROM own GROUP BY ALL),
        around AS (
            SELECT id, steps.* FROM host_steps AS steps JOIN stays USING (rank)
            WHERE start_ns < last_ns AND coalesce(end_ns >= arrival_ns, true)),
        others AS (
            SELECT around.* FROM around
            ASOF JOIN own ON around.id = own.id AND around.start_ns < own.start_ns
            WHERE around.rank = own.rank)
        SELECT id, rank, step, phase, requests, start_ns, host_ns, end_ns, work, tokens FROM own
        UNION ALL BY NAME
        SELECT id, rank, step, phase, requests, start_ns, host_ns, end_ns
        FROM others ANTI JOIN own USING (id, rank, step)
        ORDER BY start_ns"""
    )


def _intervals(
    steps: list[_Fields], marks: dict[str, int], first_ns: int, last_ns: int
) -> Iterator[_Fields]:
    """Where steps overlap, each counts until the next one starts."""
    queued_ns = marks.get("queued", first_ns)
    now_ns = first_ns
    for step, following in pairwise([*steps, {"start_ns": last_ns}]):
        from_ns = max(step["start_ns"], now_ns, queued_ns)
        to_ns = min(step["end_ns"] or last_ns, following["start_ns"], last_ns)
        was_over = step["host_ns"] is not None and step["start_ns"] + step["host_ns"] <= from_ns
        if from_ns < to_ns and not was_over:
            yield from _outside_steps(marks, now_ns, from_ns, has_steps=True)
            waits = "queued" if to_ns <= marks.get("scheduled", first_ns) else "stalled"
            yield step | {"activity": step["work"] or waits, "from_ns": from_ns, "to_ns": to_ns}
            now_ns = to_ns
    yield from _outside_steps(marks, now_ns, last_ns, has_steps=bool(steps))


def _outside_steps(
    marks: dict[str, int], from_ns: int, to_ns: int, *, has_steps: bool
) -> Iterator[_Fields]:
    cuts = sorted({from_ns, to_ns, *(time for time in marks.values() if from_ns < time < to_ns)})
    for start_ns, end_ns in pairwise(cuts):
        if end_ns <= marks.get("queued", from_ns):
            activity = "received"
        elif end_ns <= marks.get("scheduled", from_ns):
            activity = "queued"
        elif has_steps or "first_token" not in marks:
            activity = "outside steps"
        else:
            activity = "prefill" if end_ns <= marks["first_token"] else "decode"
        yield {"activity": activity, "from_ns": start_ns, "to_ns": end_ns}


def _reached(marks: dict[str, int], from_ns: int, to_ns: int) -> str | None:
    names = (name for name in ("first_token", "end") if from_ns < marks.get(name, from_ns) <= to_ns)
    return ", ".join(name.replace("_", " ") for name in names) or None
