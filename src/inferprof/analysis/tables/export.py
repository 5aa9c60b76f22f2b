"""A capture as a Chrome trace. Each event's category is a table, and its arguments are the row.

Perfetto draws the events; `readers.chrome.exported` turns them back into the same tables.
"""

from collections.abc import Iterator, Sequence

import msgspec

from inferprof.capture.database import identifier
from inferprof.capture.schema import column_names
from inferprof.views import Views

FORMAT_VERSION = 1

_REQUESTS_PID, _SERVER_PID, _FIRST_RANK_PID = 1, 2, 3
_RANK_PID = f"coalesce(rank + {_FIRST_RANK_PID}, {_SERVER_PID})"
_IN_THE_EVENT = ("name", "start_ns", "duration_ns")


def trace_lines(views: Views) -> Iterator[str]:
    header = {
        "version": FORMAT_VERSION,
        "origin_ns": views.capture.origin_ns,
        "hardware_counters": views.counter_names,
    }
    yield '{"displayTimeUnit":"ms","traceEvents":[\n' + _metadata("inferprof_export", 0, 0, header)
    for event in (*_process_names(views), *_undrawn_rows(views)):
        yield f",\n{event}"
    tracks = _Tracks()
    for query in (*_slices(views), _request_slices(views)):
        yield from (f",\n{event}" for event in _drawn(views, query, tracks))
    yield from (f",\n{event}" for event in _gauges(views))
    yield "\n]}\n"


def _metadata(name: str, pid: int, tid: int, args: object) -> str:
    event = {"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args}
    return msgspec.json.encode(event).decode()


def _process_names(views: Views) -> Iterator[str]:
    yield _metadata("process_name", _REQUESTS_PID, 0, {"name": "Requests"})
    yield _metadata("process_name", _SERVER_PID, 0, {"name": "Server"})
    for row in views.rows(f"SELECT DISTINCT rank, {_RANK_PID} AS pid FROM devices ORDER BY 1"):
        yield _metadata("process_name", row["pid"], 0, {"name": f"Rank {row['rank']}"})


def _row(table: str, without: Sequence[str] = (), counters: Sequence[str] = ()) -> str:
    """SQL for a table's row as a JSON object with no nulls."""
    kept = (identifier(name) for name in column_names(table) if name not in without)
    cells = [f"{name} := {table}.{name}" for name in kept]
    cells += (f"{name} := if(isfinite({name}), {name}, NULL)" for name in map(identifier, counters))
    return f"json_merge_patch('{{}}', to_json(struct_pack({', '.join(cells)})))::VARCHAR"


def _undrawn_rows(views: Views) -> Iterator[str]:
    """Rows that have no place on a time axis, as metadata events, which viewers pass over."""
    conditions = {
        "devices": "true",
        "metadata": "true",
        "blind_spots": "true",
        "edges": "true",
        "reported_times": "true",
        # The others come of joining the parts, and will again. Throughput depends on the last.
        "notices": "source NOT NULL OR level = 'warning' OR code = 'server_requests_unpaired'",
        "kernels": "start_ns IS NULL",
    }
    for table, condition in conditions.items():
        row = _row(table, counters=views.counter_names if table == "kernels" else ())
        for (args,) in views.table(f"SELECT {row} FROM {table} WHERE {condition}").rows():
            yield f'{{"ph":"M","name":"row","cat":"{table}","pid":0,"tid":0,"args":{args}}}'


def _slices(views: Views) -> Iterator[str]:
    """Queries for `pid`, `track`, `cat`, `name`, `start_ns`, `duration_ns` and `args`."""
    yield f"""
        WITH ran AS (
            SELECT rank, step, min(start_ns) AS first_ns, max(start_ns + duration_ns) AS last_ns
            FROM kernels GROUP BY ALL)
        SELECT {_RANK_PID} AS pid, 'steps' AS track, 'steps' AS cat, phase || ' step' AS name,
            coalesce(start_ns, first_ns) AS start_ns, {_row("steps")} AS args,
            CASE WHEN steps.start_ns IS NULL THEN last_ns - first_ns ELSE host_ns END AS duration_ns
        FROM steps LEFT JOIN ran USING (rank, step)"""
    yield f"""
        SELECT {_RANK_PID} AS pid, concat_ws(' ', 'process', process, 'thread', thread) AS track,
            'spans' AS cat, name, start_ns, duration_ns, {_row("spans", _IN_THE_EVENT)} AS args
        FROM spans"""
    yield f"""
        SELECT {_RANK_PID} AS pid, 'kernels' AS cat, name, start_ns, duration_ns,
            concat_ws(' ', 'device ' || device, 'stream', stream) AS track,
            {_row("kernels", _IN_THE_EVENT, views.counter_names)} AS args
        FROM kernels WHERE start_ns NOT NULL"""


def _request_slices(views: Views) -> str:
    """A track per request, with its wait and its steps, or else its phases, below its own bar."""
    return f"""
        WITH served AS (
            SELECT request AS track, 'step_requests' AS cat,
                coalesce(step_requests.phase, 'step') AS name, start_ns,
                least(start_ns + host_ns, end_ns) AS end_ns, {_row("step_requests")} AS args
            FROM step_requests LEFT JOIN host_steps USING (rank, step)),
        extent AS (
            SELECT track, min(start_ns) AS first_ns, max(end_ns) AS last_ns FROM served GROUP BY 1),
        timed AS (
            SELECT requests.*, track NOT NULL AS has_steps, {_row("requests")} AS args,
                coalesce(arrival_ns, first_ns, origin_ns()) AS from_ns,
                coalesce(end_ns, from_ns + e2e_ns, last_ns, from_ns) AS to_ns,
                coalesce(first_token_ns, from_ns + ttft_ns) AS token_ns
            FROM requests LEFT JOIN extent ON track = id),
        bars AS (
            SELECT id AS track, 'requests' AS cat, id AS name, from_ns AS start_ns,
                to_ns AS end_ns, args FROM timed
            UNION ALL SELECT id, 'phase', 'queued', coalesce(queued_ns, from_ns), scheduled_ns,
                '{{}}' FROM timed WHERE scheduled_ns NOT NULL
            UNION ALL SELECT id, 'phase', 'prefill', coalesce(scheduled_ns, from_ns), token_ns,
                '{{}}' FROM timed WHERE token_ns NOT NULL AND NOT has_steps
            UNION ALL SELECT id, 'phase', 'decode', token_ns, to_ns, '{{}}'
                FROM timed WHERE token_ns NOT NULL AND NOT has_steps
            UNION ALL SELECT track, cat, name, greatest(start_ns, scheduled_ns),
                    least(end_ns, to_ns), args
                FROM served LEFT JOIN (SELECT id AS track, min(scheduled_ns) AS scheduled_ns,
                    max(to_ns) AS to_ns FROM timed GROUP BY 1) USING (track))
        SELECT {_REQUESTS_PID} AS pid, *, end_ns - start_ns AS duration_ns FROM bars"""


class _Tracks:
    """Numbers the tracks. Slices on one must nest, so what only overlaps goes on a further one."""

    def __init__(self) -> None:
        self._track: tuple[int, str] | None = None
        self._lanes: list[tuple[int, list[int]]] = []
        self._count = 0

    def place(self, pid: int, track: str, start_ns: int, end_ns: int) -> tuple[int, bool]:
        """The thread id, and whether it is new. Slices come by track and start, longer first."""
        if self._track != (pid, track):
            self._track, self._lanes = (pid, track), []
        for tid, open_ends in self._lanes:
            while open_ends and open_ends[-1] <= start_ns:
                open_ends.pop()
            if not open_ends or end_ns <= open_ends[-1]:
                open_ends.append(end_ns)
                return tid, False
        self._count += 1
        self._lanes.append((self._count, [end_ns]))
        return self._count, True


def _drawn(views: Views, query: str, tracks: _Tracks) -> Iterator[str]:
    slices = views.table(
        f"""SELECT pid, track, cat, to_json(name)::VARCHAR,
            coalesce(start_ns - origin_ns(), 0) AS from_ns,
            greatest(duration_ns, 0) AS length_ns, args
        FROM ({query}) ORDER BY pid, track, from_ns, length_ns DESC"""
    )
    for pid, track, table, name, start_ns, duration_ns, args in slices.rows():
        tid, is_new = tracks.place(pid, track, start_ns, start_ns + duration_ns)
        if is_new:
            yield _metadata("thread_name", pid, tid, {"name": track})
        yield (
            f'{{"ph":"X","cat":"{table}","name":{name or "null"},"pid":{pid},"tid":{tid},'
            f'"ts":{_us(start_ns)},"dur":{_us(duration_ns)},"args":{args}}}'
        )


def _gauges(views: Views) -> Iterator[str]:
    """A counter event's arguments are all drawn, so its `id` carries the rank."""
    samples = views.table(
        f"""SELECT {_RANK_PID}, to_json(name)::VARCHAR, coalesce(rank::VARCHAR, 'all'),
            time_ns - origin_ns(), value
        FROM counters WHERE isfinite(value) ORDER BY time_ns"""
    )
    for pid, name, rank, time_ns, value in samples.rows():
        yield (
            f'{{"ph":"C","cat":"counters","name":{name},"id":"{rank}","pid":{pid},"tid":0,'
            f'"ts":{_us(time_ns)},"args":{{"value":{value}}}}}'
        )


def _us(time_ns: int) -> str:
    """Exact, which a float would not be."""
    whole, fraction = divmod(abs(time_ns), 1000)
    return f"{'-' * (time_ns < 0)}{whole}.{fraction:03}"
