"""The dialect of trace_view.json and msprof's JSON: alone, or as a kernel table's host side."""

from collections.abc import Sequence

import pyarrow.compute as pc

from inferprof.capture.database import literal
from inferprof.capture.step_marks import STEP_RANGE
from inferprof.errors import InputError
from inferprof.readers.ascend import describe_rank, tasks
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome.scan import Trace, scan
from inferprof.readers.files import File
from inferprof.readers.kernels.edges import write_edges

_DEVICE_TRACK = "Ascend Hardware"
_SIGNS = f'"({_DEVICE_TRACK}|Task Type)"'
"""In the args of an event that has no category."""
_COLLECTIVE_TRACKS = "('HCCL', 'Communication')"
_KERNEL_TASK = "AI_?CORE|AI_?VEC|AI_?CPU|MIX_|DSA|KERNEL"
# Of tasks whose type says only `Other`, these are no kernels.
_OTHER_TASK = (
    "^(EVENT|NOTIFY|Notify|MEM(CPY|_)|PROFILING|PLACE_HOLDER|MODEL_|STREAM_|S?DMA|Write Value)"
)
_IS_TIMED = "start_ns NOT NULL AND duration_ns >= 0"
_ARGUMENTS = """'{"Task Type": "VARCHAR", "Model Id": "UBIGINT", "Task Id": "BIGINT",
    "connection_id": "VARCHAR", "count": "BIGINT", "data_type": "VARCHAR",
    "rank_size": "BIGINT"}'"""
# A collective's start is rounded to nanoseconds here, and cut off in the kernel table.
_TABLE_STARTS = "unnest(if(prefix(name, 'hcom_'), [start_ns, start_ns - 1], [start_ns]))"
MESSAGES = f"""SELECT name, {_TABLE_STARTS} AS start_ns, found.count AS elements,
    found.data_type AS dtype, found.rank_size AS ranks FROM tracked WHERE prefix(name, 'hcom_')"""
# A stream's wait is a task of that stream. The timeline does not say which stream it waits for.
_STREAM_WAITS = """
    SELECT {rank} AS rank, 'stream_wait' AS kind, launch_id AS span_id, start_ns, duration_ns,
        device, TRY_CAST(tid AS BIGINT) AS stream
    FROM device_events LEFT JOIN cann_calls ON link = found.connection_id
    WHERE prefix(name, 'EVENT_WAIT')"""


def wrote(trace: Trace) -> bool:
    if not any(table["cat"].null_count for table in trace.events.tables("cat")):
        return False
    return any(
        pc.any(pc.match_substring_regex(table["args"].filter(unfiled), _SIGNS)).as_py()
        for table in trace.events.tables("cat", "args")
        if pc.any(unfiled := table["cat"].is_null()).as_py()
    )


def read_events(trace: Trace, source: Source, part: Part) -> None:
    part.format = "Ascend timeline"
    trace.warn_if_left_open(part).move_to_sql(part)
    rank, level = describe_rank(source, part)
    _define_views(part, rank)
    staged = part.stage_file(
        "tasks",
        f"""SELECT {rank} AS rank, coalesce(device, (SELECT min(device) FROM tracks)) AS device,
            stream, name, NULL::VARCHAR AS type, unit, start_ns,
            duration_ns, replayed, launch_ns, launch_id, operator_id, NULL::BIGINT AS recorded_step,
            if(replayed, TRY_CAST(found."Model Id" AS BIGINT), NULL) AS graph,
            if(replayed, found."Task Id", NULL) AS graph_position
        FROM launched ORDER BY n""",
        numbered=True,
    )
    if not part.value("SELECT count(*) FROM tasks"):
        raise InputError(f"{trace.path} holds no kernels. Record it with the NPU activity on.")
    timeless = f"""SELECT count(*) FROM events JOIN tracks USING (pid)
        WHERE ph = 'X' AND track = '{_DEVICE_TRACK}' AND ({_IS_TIMED}) IS NOT true"""
    part.warn_of_timeless_kernels(part.value(timeless))
    _write_host_side(part, rank)
    tasks.write_kernels(source, part, "FROM tasks", [staged], messages=MESSAGES)
    tasks.note_copies(part, "FROM device_events WHERE prefix(name, 'MEMCPY')")
    tasks.add_devices(part, level)


def add_host_side(files: Sequence[File], rank: int, part: Part) -> str:
    """Write the timeline's spans, and return `tasks` with their launches, if it is of their run."""
    try:
        scan(files, part).warn_if_left_open(part).move_to_sql(part)
    except InputError as error:
        part.warn("file_unreadable", str(error), 1)
        return "FROM tasks"
    _define_views(part, rank)
    overlaps = """SELECT min(start_ns) <= (SELECT max(start_ns) FROM tasks)
        AND max(start_ns + duration_ns) >= (SELECT min(start_ns) FROM tasks) FROM tracked"""
    if not part.value(overlaps):
        message = (
            f"{files[0].name} is of another run or clock than the kernel table, and is left out."
        )
        part.warn("timeline_unrelated", message, 1)
        return "FROM tasks"
    _write_host_side(part, rank)
    part.execute(
        f"""CREATE TABLE launches AS
        SELECT start_ns, min(launch_ns) AS launch_ns, min(launch_id) AS launch_id,
            min(operator_id) AS operator_id
        FROM (SELECT {_TABLE_STARTS} AS start_ns, launch_ns, launch_id, operator_id FROM launched)
        GROUP BY start_ns"""
    )
    return """FROM (SELECT * EXCLUDE (launch_ns, launch_id, operator_id) FROM tasks)
        LEFT JOIN launches USING (start_ns)"""


def _write_host_side(part: Part, rank: int) -> None:
    part.write("spans", "FROM host_events")
    write_edges(part, _STREAM_WAITS.format(rank=rank))


def _define_views(part: Part, rank: int) -> None:
    part.execute(
        rf"""
        CREATE TABLE tracks AS
        SELECT pid, max(TRY(args->>'name')) FILTER (name = 'process_name') AS track,
            max(TRY_CAST(regexp_extract(args, 'NPU (\d+)', 1) AS BIGINT)) AS device
        FROM events WHERE ph = 'M' AND name IN ('process_name', 'process_labels') GROUP BY pid;

        CREATE VIEW tracked AS
        SELECT * REPLACE (coalesce(name, 'unknown') AS name),
            CASE WHEN cat IS NULL THEN TRY(json_transform(args, {_ARGUMENTS})) END AS found
        FROM events LEFT JOIN tracks USING (pid)
        WHERE ph = 'X' AND {_IS_TIMED};

        CREATE VIEW host_events AS
        SELECT n AS id, {rank} AS rank, pid AS process, tid AS thread, name, start_ns, duration_ns,
            CASE WHEN cat = 'python_function' THEN 'python'
                WHEN track = 'CANN' OR cat IN ('enqueue', 'dequeue') THEN 'api'
                WHEN cat = 'cpu_op' AND NOT regexp_matches(name, {literal(STEP_RANGE)})
                    THEN 'operator'
                ELSE 'range' END AS category
        FROM tracked WHERE cat NOT NULL OR track IN ('Python', 'CANN');

        -- A file cut short has lost its track names, which come last.
        CREATE VIEW device_events AS
        -- The rows of the step trace lie among the streams, and are the only ones with a category.
        FROM tracked
        WHERE cat IS NULL AND coalesce(track = '{_DEVICE_TRACK}', found."Task Type" NOT NULL);

        CREATE VIEW cann_calls AS
        SELECT found.connection_id AS link, min(start_ns) AS issued_ns,
            arg_min(n, (start_ns, n)) AS launch_id
        FROM tracked WHERE track = 'CANN' AND link != '{2**64 - 1}' GROUP BY 1;

        CREATE VIEW launched AS
        WITH kernel_events AS (
            SELECT *, TRY_CAST(tid AS BIGINT) AS stream, nullif(found."Task Type", 'Other') AS unit,
                found."Model Id" != {tasks.NONE} AS replayed
            FROM device_events
            WHERE coalesce(regexp_matches(unit, '{_KERNEL_TASK}'),
                NOT regexp_matches(name, '{_OTHER_TASK}'))
            UNION ALL BY NAME
            SELECT *, 'COMMUNICATION' AS unit FROM tracked
            WHERE prefix(name, 'hcom_')
                    AND coalesce(track IN {_COLLECTIVE_TRACKS}, contains(args, '"alg_type"'))
                -- In 2023 a collective had its framework's name, and a row of this name.
                OR pid || ' ' || tid IN (SELECT pid || ' ' || tid FROM events
                    WHERE ph = 'M' AND contains(args, '"Communication Kernel"'))),
        -- The framework's arrow to a kernel has the kernel's start for its id, and begins with its
        -- operator.
        arrows AS (
            SELECT TRY_CAST(id AS BIGINT) AS start_ns, min(start_ns) AS called_ns
            FROM events WHERE cat = 'async_npu' AND ph = 's' GROUP BY 1),
        operators AS (
            SELECT start_ns AS called_ns, arg_min(n, (duration_ns, n)) AS operator_id
            FROM tracked WHERE cat = 'cpu_op' GROUP BY 1)
        SELECT kernel_events.*,
            CASE WHEN replayed IS NOT true THEN coalesce(called_ns, issued_ns) END AS launch_ns,
            CASE WHEN replayed IS NOT true THEN launch_id END AS launch_id,
            CASE WHEN replayed IS NOT true THEN operator_id END AS operator_id
        FROM kernel_events LEFT JOIN arrows USING (start_ns) LEFT JOIN operators USING (called_ns)
        LEFT JOIN cann_calls ON link = found.connection_id"""
    )
