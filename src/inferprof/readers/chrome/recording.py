"""The dialect of inferprof's own recordings: the engine's, and the load generator's."""

import json
from typing import Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome.scan import Trace
from inferprof.readers.kernels.classes import class_of
from inferprof.readers.requests.periods import add_period

NEWEST_VERSION = 1

_HEADER_NAME = "inferprof_recording"
_HEADER = f"FROM events WHERE ph = 'M' AND name = '{_HEADER_NAME}'"
_OPERATOR = """'{"type": "VARCHAR", "input_shapes": "VARCHAR", "input_dtypes": "VARCHAR",
    "output_shapes": "VARCHAR", "draft": "BOOLEAN"}'"""
_STEP = """'{"step": "BIGINT", "host_bound": "BOOLEAN", "launch_bound": "BOOLEAN", "members":
    [{"request": "VARCHAR", "phase": "VARCHAR", "tokens": "BIGINT", "kv_tokens": "BIGINT"}]}'"""
_REQUEST = """'{"input_tokens": "BIGINT", "output_tokens": "BIGINT", "cached_tokens": "BIGINT",
    "status": "VARCHAR", "error": "VARCHAR"}'"""
_HOST_BOUND = (
    "Steps in which the device kept waiting for the host's launches: {:,}. Their operators' "
    "times would be the host's, and are left out. A trace of torch.profiler has their kernels."
)


class _Device(msgspec.Struct):
    host: str | None = None
    platform: str | None = None
    chip: str | None = None
    device: int | None = None
    memory_bytes: int | None = None


class _Header(msgspec.Struct):
    source: str
    epoch_ns: int
    device: _Device | None = None


def wrote(trace: Trace) -> bool:
    return trace.has_metadata(_HEADER_NAME)


def read_events(trace: Trace, source: Source, part: Part) -> None:
    trace.move_to_sql(part)
    fields = json.loads(part.value(f"SELECT args {_HEADER} LIMIT 1"))
    header = _check_header(trace, fields)
    part.format = f"inferprof {header.source} recording"
    part.view(
        "timed",
        f"""SELECT 0 AS rank, * REPLACE (start_ns + {header.epoch_ns} AS start_ns)
        FROM events WHERE start_ns NOT NULL""",
    )
    _write_requests(part)
    if header.source == "client":
        [(from_ns, to_ns)] = part.rows(
            f"SELECT min(arrival_ns), max(end_ns) FROM ({part.scan('requests')})"
        )
        add_period(part, [{"arrival_ns": from_ns, "end_ns": to_ns}], None)
    if header.device:
        part.ranks_recorded = True
        part.add("devices", rank=0, **msgspec.structs.asdict(header.device))
        _write_steps(part)
        part.refuse_repeated_steps(trace.path)
        _write_operators(part, header.device)
        _write_counters(part)
        fields["framework"] = "inferprof"
    for key in sorted(fields.keys() - {"version", *_Header.__struct_fields__}):
        value = fields[key]
        part.add("metadata", key=key, value=value if isinstance(value, str) else json.dumps(value))


def _check_header(trace: Trace, fields: Any) -> _Header:
    version = fields.get("version") if isinstance(fields, dict) else None
    if version not in range(1, NEWEST_VERSION + 1):
        raise InputError(
            f"{trace.path} is a recording of version {version!r:.20}, and this inferprof reads up "
            f"to version {NEWEST_VERSION}. Upgrade inferprof."
        )
    try:
        return msgspec.convert(fields, _Header)
    except msgspec.ValidationError as error:
        raise InputError(f"{trace.path}: the recording's header is damaged ({error}).") from None


def _write_requests(part: Part) -> None:
    part.write(
        "requests",
        f"""
        WITH milestones AS (
            SELECT id, ph, name, start_ns, unnest(json_transform(args, {_REQUEST})),
                -- An id may be used again once its request has ended.
                count(*) FILTER (ph = 'b') OVER (PARTITION BY id ORDER BY n) AS use
            FROM timed WHERE cat = 'request')
        SELECT id, min(start_ns) FILTER (ph = 'b') AS arrival_ns,
            min(start_ns) FILTER (name = 'scheduled') AS scheduled_ns,
            min(start_ns) FILTER (name = 'first_token') AS first_token_ns,
            min(start_ns) FILTER (ph = 'e') AS end_ns,
            max(input_tokens) AS input_tokens, max(output_tokens) AS output_tokens,
            max(cached_tokens) AS cached_tokens, max(status) AS status, max(error) AS error
        FROM milestones GROUP BY id, use""",
    )


def _write_steps(part: Part) -> None:
    part.stage(
        "marks",
        f"""SELECT * REPLACE (coalesce(host_bound, launch_bound) AS host_bound)
        FROM (SELECT rank, name, start_ns, duration_ns, unnest(json_transform(args, {_STEP}))
            FROM timed WHERE cat = 'step')""",
    )
    part.stage("members", "SELECT rank, step, unnest(members, recursive := true) FROM marks")
    part.write("step_requests", "FROM members")
    part.write(
        "steps",
        """
        WITH sums AS (
            -- Each of a request's sequences is a row of the batch, and counts as a request.
            SELECT step, count(*) AS requests, countif(phase = 'prefill') AS prefill_requests,
                sum(if(phase = 'prefill', tokens, 0)) AS prefill_tokens,
                sum(if(phase = 'decode', tokens, 0)) AS decode_tokens,
                sum(if(phase = 'prefill', kv_tokens, 0)) AS prefill_kv_tokens,
                sum(if(phase = 'decode', kv_tokens, 0)) AS decode_kv_tokens,
                sum(tokens * tokens) AS new_by_new, sum(tokens * kv_tokens) AS new_by_kv
            FROM members GROUP BY step)
        SELECT rank, name, name AS phase, false AS inferred, start_ns, duration_ns AS host_ns,
            sums.*
        FROM marks JOIN sums USING (step)""",
    )
    part.write(
        "spans",
        """SELECT n AS id, rank, pid AS process, '0' AS thread, name, 'stage' AS category, start_ns,
            duration_ns, step
        FROM (SELECT *, (args ->> 'step')::BIGINT AS step FROM timed WHERE cat = 'stage')
        SEMI JOIN marks USING (step)""",
    )


def _write_operators(part: Part, device: _Device) -> None:
    """Operators after the last whole step of a cut file are left out with the rest of theirs."""
    part.stage(
        "kinds",
        f"""SELECT *, {class_of("type", "NULL")} AS class
        FROM (SELECT args, unnest(json_transform(args, {_OPERATOR}))
            FROM (SELECT DISTINCT args FROM timed WHERE cat = 'operator'))""",
    )
    part.write(
        "kernels",
        f"""
        SELECT timed.rank, {"NULL" if device.device is None else device.device} AS device,
            0 AS stream, step, timed.name, 'compute' AS kind, timed.start_ns, timed.duration_ns,
            timed.start_ns AS launch_ns, kinds.type AS operator, n AS id, n AS call,
            kinds.* EXCLUDE (args)
        FROM timed JOIN kinds USING (args) ASOF JOIN marks ON timed.start_ns >= marks.start_ns
        WHERE timed.start_ns <= marks.start_ns + marks.duration_ns
            AND host_bound IS NOT true""",
    )
    if count := part.value("SELECT count(*) FROM marks WHERE host_bound"):
        part.write(
            "blind_spots",
            """SELECT rank, start_ns, start_ns + duration_ns AS end_ns, 'host_bound' AS cause
            FROM marks WHERE host_bound""",
        )
        part.warn("host_bound", _HOST_BOUND.format(count), count)


def _write_counters(part: Part) -> None:
    part.write(
        "counters",
        """SELECT rank, unnest(map_keys(gauges)) AS name, start_ns AS time_ns,
            unnest(map_values(gauges)) AS value
        FROM (SELECT *, args::JSON::MAP(VARCHAR, DOUBLE) AS gauges FROM timed WHERE ph = 'C')""",
    )
