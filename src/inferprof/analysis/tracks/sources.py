"""Everything that has a start and a length, as events with the same columns."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from inferprof.analysis.steps import measured_steps
from inferprof.capture.database import literal
from inferprof.capture.store import Capture, setup_free

Source = Literal["request", "step", "span", "kernel"]
HostDetail = Literal["stages", "operators", "python"]

_CATEGORIES = {
    "stages": ["stage", "range"],
    "operators": ["stage", "range", "instant", "operator", "api"],
    "python": ["stage", "range", "instant", "operator", "api", "python"],
}
_STEP_COLUMNS = ("rank", "step", "phase", "start_us", "duration_us")
_STEP_TYPES = (pa.int64(), pa.int64(), pa.string(), pa.float64(), pa.float64())


@dataclass(frozen=True)
class Scope:
    """Which tracks are shown, and the text whose matches stand out."""

    rank: int | None = None
    host: HostDetail = "stages"
    search: str = ""

    @property
    def matches(self) -> str:
        return f"contains(lower(name), lower({literal(self.search)}))" if self.search else "false"


def events(capture: Capture, scope: Scope) -> dict[Source, str]:
    """Queries for `rows`: rank, `track`, `tag`, name, `class`, start_ns, duration_ns and `cuts`.

    Starts count from the capture's. `tag` tells apart events of one rank that have equal times.
    """
    origin = capture.origin_ns
    of_rank = "true" if scope.rank is None else f"coalesce(rank = {scope.rank:d}, true)"
    return {
        "request": f"""
            SELECT NULL::BIGINT AS rank, {{'name': 'Requests'}} AS track, id AS tag, id AS name,
                'request' AS class, coalesce(arrival_ns, {origin}) - {origin} AS start_ns,
                coalesce(requests.end_ns, arrival_ns + e2e_ns, first_token_ns, arrival_ns)
                    - {origin} - start_ns AS duration_ns,
                [scheduled_ns - {origin}, coalesce(first_token_ns, arrival_ns + ttft_ns) - {origin}]
                    AS cuts
            FROM requests WHERE duration_ns NOT NULL""",
        "step": f"""
            SELECT rank, {{'name': 'Steps'}} AS track, step::VARCHAR AS tag,
                CASE phase WHEN 'other' THEN 'step' ELSE phase END || ' ' || step AS name,
                phase AS class, round(start_us * 1000)::BIGINT AS start_ns,
                round(duration_us * 1000)::BIGINT AS duration_ns, NULL AS cuts
            FROM timed_steps WHERE start_ns NOT NULL AND duration_ns NOT NULL AND {of_rank}""",
        "span": f"""
            SELECT rank, {{'host thread': thread, 'process': process}} AS track, thread AS tag,
                name, category AS class, start_ns - {origin} AS start_ns, duration_ns, NULL AS cuts
            FROM spans WHERE category IN {_CATEGORIES[scope.host]} AND {of_rank}""",
        "kernel": f"""
            SELECT rank, {{'device': device, 'stream': stream}} AS track, stream AS tag, name,
                class, start_ns - {origin} AS start_ns, duration_ns, NULL AS cuts
            FROM kernels WHERE start_ns NOT NULL AND {of_rank}""",
    }


def rows(capture: Capture, query: str) -> list[dict[str, Any]]:
    """As `Capture.rows`, for a query over `events`."""
    return capture.rows(query, timed_steps=capture.once(_timed_steps))


@setup_free
def _timed_steps(capture: Capture) -> pa.Table:
    schema = pa.schema(zip(_STEP_COLUMNS, _STEP_TYPES, strict=True))
    return pa.Table.from_pylist(capture.once(measured_steps), schema)


def _together(capture: Capture, scope: Scope) -> str:
    return " UNION ALL ".join(
        f"""SELECT '{source}' AS source, rank, tag::VARCHAR AS tag, name, start_ns, duration_ns
        FROM ({query})"""
        for source, query in events(capture, scope).items()
    )


@setup_free
def extent_ns(capture: Capture) -> tuple[int, int] | None:
    """From the first start to the last end; None if nothing has a time."""
    first_ns, last_ns = rows(
        capture,
        f"""SELECT min(start_ns) AS first, max(start_ns + duration_ns) AS last
        FROM ({_together(capture, Scope())})""",
    )[0].values()
    return None if first_ns is None else (first_ns, max(last_ns, first_ns + 1))


def find(capture: Capture, scope: Scope, from_ns: int, *, backwards: bool) -> dict[str, Any]:
    """The `count` of matches, and the `event` that is next after a time, going round at the end."""
    place = f"{'-' * backwards}(start_ns - {from_ns:d})"
    return rows(
        capture,
        f"""SELECT count(*) AS count,
            arg_min(struct_pack(source, rank, tag, start_ns, duration_ns),
                CASE WHEN {place} > 0 THEN {place} ELSE {place} + {2**62} END) AS event
        FROM ({_together(capture, scope)}) WHERE {scope.matches}""",
    )[0]
