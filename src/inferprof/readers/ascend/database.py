"""Reads the SQLite exports of torch_npu's profiler and of msprof."""

import re
from pathlib import Path

from inferprof.capture.database import literal
from inferprof.capture.step_marks import STEP_RANGE
from inferprof.errors import InputError
from inferprof.readers.ascend import describe_rank, tasks
from inferprof.readers.ascend.header import counter_name
from inferprof.readers.ascend.peers import note_peers_of_database
from inferprof.readers.base import Part, Source
from inferprof.readers.kernels.edges import write_edges
from inferprof.readers.sqlite import Database, open_database

# Our column, then the export's, which holds a string's id.
_DESCRIPTIONS = {
    "name": "name",
    "type": "opType",
    "unit": "taskType",
    "input_shapes": "inputShapes",
    "input_dtypes": "inputDataTypes",
    "input_formats": "inputFormats",
    "output_shapes": "outputShapes",
    "output_dtypes": "outputDataTypes",
    "output_formats": "outputFormats",
}
_BLOCKS = ("blockDim", "blockNum", "block_dim")
_CSV_COUNTER_NAMES = {"aic_total_time": "aicore_time", "aiv_total_time": "aiv_time"}
_QUEUE, _PYTHON_FRAME, _USER_RANGE = 50002, 50003, 50004
# Spans come from four tables, whose rows take turns in the ids.
_CANN_SPAN, _TORCH_SPAN = "4 * row_id", "4 * row_id + 1"
_MESSAGE = ("count", "dataType", "rankSize")
_MESSAGES = """SELECT word AS name, startNs AS start_ns, "count" AS elements, rankSize AS ranks,
        hccl_types.name AS dtype
    FROM collectives JOIN words ON words.id = opName
    LEFT JOIN hccl_types ON hccl_types.id = dataType"""
_LAUNCHES = f"""
    SELECT connectionId, min(startNs) AS issued_ns,
        arg_min({_CANN_SPAN}, (startNs, row_id)) AS launch_id
    FROM cann_calls GROUP BY 1"""


def read(source: Source, part: Part) -> None:
    part.format = "Ascend database"
    with open_database(source.files[0], part) as export:
        _copy_tables(export)
        note_peers_of_database(export, part)
        ranks = (export.first("RANK_DEVICE_MAP", "rankId"), _rank_in_name(source))
        chip, host = export.first("NPU_INFO", "name"), export.first("HOST_INFO", "hostName")
    rank, level = describe_rank(source, part, *ranks)
    part.execute("CREATE TABLE words AS SELECT id, nullif(value, 'N/A') AS word FROM strings")
    _write_spans(part, rank)
    counters = _gather_counters(part)
    staged = _gather_tasks(part, rank)
    part.view("tasks", "FROM all_tasks WHERE duration_ns >= 0")
    if not (timed := part.value("SELECT count(*) FROM tasks")):
        raise InputError(f"{source.path} holds no kernels. Record it with the NPU activity on.")
    part.warn_of_timeless_kernels(part.value("SELECT count(*) FROM all_tasks") - timed)
    tasks.write_kernels(source, part, "FROM tasks", [staged], counters, messages=_MESSAGES)
    tasks.note_copies(
        part,
        """SELECT endNs - startNs AS duration_ns FROM device_tasks
        JOIN words ON id = taskType WHERE prefix(word, 'MEMCPY')""",
    )
    tasks.add_devices(part, tasks.level_of_tasks(part) if level is None else level, chip, host)
    part.advance(source.files[0].size)


def _rank_in_name(source: Source) -> int | None:
    named = re.search(r"_profiler_(\d{1,6})\.db", source.path.name)
    return int(named[1]) if named else None


def _copy_tables(export: Database) -> None:
    def copy(table: str, view: str, *columns: str) -> None:
        export.copy(table, dict.fromkeys(columns, "INTEGER"), view, numbered=True)

    timed = ("startNs", "endNs", "connectionId")
    export.copy("STRING_IDS", {"id": "INTEGER", "value": "TEXT"}, "strings")
    export.copy(
        "TASK_PMU_INFO", {"globalTaskId": "INTEGER", "name": "INTEGER", "value": "REAL"}, "pmu"
    )
    copy(
        "TASK",
        "device_tasks",
        *timed,
        "deviceId",
        "globalTaskId",
        "taskType",
        "streamId",
        "modelId",
        "taskId",
    )
    copy(
        "COMPUTE_TASK_INFO",
        "computing",
        "globalTaskId",
        *_DESCRIPTIONS.values(),
        *_BLOCKS,
        "hf32Eligible",
    )
    copy("COMMUNICATION_OP", "collectives", *timed, "opName", "opType", "deviceId", *_MESSAGE)
    export.copy("ENUM_HCCL_DATA_TYPE", {"id": "INTEGER", "name": "TEXT"}, "hccl_types")
    copy("CANN_API", "cann_calls", *timed, "globalTid", "name")
    copy("PYTORCH_API", "torch_calls", *timed, "globalTid", "name", "type")
    copy("MSTX_EVENTS", "user_ranges", *timed, "globalTid", "message")
    copy("CONNECTION_IDS", "connections", "id", "connectionId")
    copy("STEP_TIME", "step_times", "id", "startNs", "endNs")


def _write_spans(part: Part, rank: int) -> None:
    part.write(
        "spans",
        f"""
        WITH calls AS (
            SELECT *, {_CANN_SPAN} AS span_id, 'api' AS category FROM cann_calls
            UNION ALL BY NAME
            SELECT * RENAME (message AS name), 4 * row_id + 2 AS span_id, 'range' AS category
            FROM user_ranges
            UNION ALL BY NAME
            SELECT *, {_TORCH_SPAN} AS span_id,
                CASE type WHEN {_QUEUE} THEN 'api' WHEN {_PYTHON_FRAME} THEN 'python'
                WHEN {_USER_RANGE} THEN 'range' ELSE 'operator' END AS category FROM torch_calls),
        named AS (
            SELECT span_id, word AS name, startNs, endNs, globalTid,
                CASE WHEN regexp_matches(word, {literal(STEP_RANGE)}) THEN 'range'
                    ELSE category END AS category
            FROM calls JOIN words ON id = name
            WHERE NOT (prefix(word, 'ProfilerStep#') AND EXISTS (FROM step_times))
            UNION ALL BY NAME
            SELECT 'ProfilerStep#' || id AS name, startNs, endNs, 'range' AS category,
                4 * row_id + 3 AS span_id
            FROM step_times)
        SELECT {rank} AS rank, globalTid >> 32 AS process, globalTid & {2**32 - 1} AS thread, name,
            category, startNs AS start_ns, greatest(endNs - startNs, 0) AS duration_ns,
            span_id AS id
        FROM named WHERE startNs NOT NULL AND name NOT NULL""",
    )
    write_edges(
        part,
        f"""SELECT {rank} AS rank, 'stream_wait' AS kind, launch_id AS span_id, deviceId AS device,
            streamId AS stream, startNs AS start_ns, endNs - startNs AS duration_ns
        FROM device_tasks JOIN words ON id = taskType LEFT JOIN ({_LAUNCHES}) USING (connectionId)
        WHERE word = 'EVENT_WAIT'""",
    )


def _gather_counters(part: Part) -> list[str]:
    """Make `task_counters`, named and scaled as in the CSV files."""
    cells, names = ["globalTaskId"], []
    for number, word in part.rows(
        "SELECT id, word FROM words WHERE id IN (SELECT name FROM pmu) ORDER BY word"
    ):
        is_time = str(word).endswith("_time")
        name = counter_name(f"{_CSV_COUNTER_NAMES.get(word, word)}{'(us)' if is_time else ''}")
        if name and name not in names:
            # A replayed task has a row per replay, and nothing says which row is which replay's.
            rows = f"FILTER (name = {number})"
            only = f"CASE count(*) {rows} WHEN 1 THEN max(value) {rows} END"
            cells.append(f"{only} / {1000 if is_time else 1} AS {name}")
            names.append(name)
    part.execute(f"CREATE TABLE task_counters AS SELECT {', '.join(cells)} FROM pmu GROUP BY 1")
    repeated = "SELECT globalTaskId FROM pmu GROUP BY globalTaskId, name HAVING count(*) > 1"
    if count := part.value(f"SELECT count(DISTINCT globalTaskId) FROM ({repeated})"):
        message = (
            f"Replayed kernels whose counters the database does not tie to one replay: {count:,}. "
            "They are left empty; the CSV export has them."
        )
        part.note("counters_ambiguous", message, count)
    return names


def _gather_tasks(part: Part, rank: int) -> Path:
    def word(column: str) -> str:
        return f"(SELECT word FROM words WHERE id = {column})"

    described = ", ".join(
        f"{tasks.unquoted(word(f'computing.{theirs}'))} AS {ours}"
        for ours, theirs in _DESCRIPTIONS.items()
    )
    return part.stage_file(
        "all_tasks",
        f"""
        WITH kernel_info AS (
            SELECT DISTINCT ON (globalTaskId) globalTaskId, {described},
                nullif(coalesce({", ".join(_BLOCKS)}), 0) AS blocks,
                {word("hf32Eligible")} = 'YES' AS hf32
            FROM computing),
        device_of AS (SELECT connectionId, min(deviceId) AS device FROM device_tasks GROUP BY 1),
        found AS (
            SELECT startNs, endNs, connectionId, deviceId AS device, streamId AS stream,
                modelId != {tasks.NONE} AS replayed, if(replayed, modelId, NULL) AS graph,
                if(replayed, taskId, NULL) AS graph_position, row_id,
                kernel_info.* EXCLUDE (globalTaskId), task_counters.*
            FROM device_tasks JOIN kernel_info USING (globalTaskId)
            LEFT JOIN task_counters USING (globalTaskId)
            UNION ALL BY NAME
            SELECT startNs, endNs, connectionId, {word("opName")} AS name, {word("opType")} AS type,
                coalesce(deviceId, device, (SELECT min(device) FROM device_of)) AS device,
                'COMMUNICATION' AS unit, row_id
            FROM collectives LEFT JOIN device_of USING (connectionId)),
        -- The framework's call comes first: a queue may delay CANN's until after the step's range.
        framework AS (
            SELECT connections.connectionId, min(startNs) AS called_ns,
                arg_min({word("name")}, (startNs, row_id)) AS operator,
                arg_min({_TORCH_SPAN}, (startNs, row_id)) AS operator_id
            FROM torch_calls JOIN (SELECT id, connectionId FROM connections) AS connections
                ON connections.id = torch_calls.connectionId
            WHERE type IS DISTINCT FROM {_QUEUE} GROUP BY 1),
        cann AS ({_LAUNCHES})
        SELECT found.* REPLACE (coalesce(name, 'unknown') AS name), {rank} AS rank, operator,
            startNs AS start_ns, endNs - startNs AS duration_ns, NULL::BIGINT AS recorded_step,
            -- A replayed task keeps the link to the call that captured it.
            CASE WHEN replayed IS NOT true THEN coalesce(called_ns, issued_ns) END AS launch_ns,
            CASE WHEN replayed IS NOT true THEN launch_id END AS launch_id,
            CASE WHEN replayed IS NOT true THEN operator_id END AS operator_id
        FROM found LEFT JOIN framework USING (connectionId) LEFT JOIN cann USING (connectionId)
        ORDER BY startNs, unit, row_id""",
        numbered=True,
    )
