"""Reads the CUDA and NVTX tables of an Nsight Systems export. Each process is a rank."""

from functools import partial

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source, rank_in_path
from inferprof.readers.gpu import linking
from inferprof.readers.gpu.activity import activity_in_sql
from inferprof.readers.kernels.collectives import is_kv_transfer
from inferprof.readers.sqlite import Database, open_database

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_THREAD_BITS = 24
_NVTX_RANGES = "(59, 60)"
_NVTX_MARK = 34
# By CUPTI's number for them, from 1.
_SYNC_KINDS = ["event_sync", "stream_wait", "stream_sync", "device_sync"]
# PyTorch's emit_nvtx writes `aten::mm, seq = 3, op_id = 7, sizes = [[2, 3], [3, 4]], ...`.
_OPERATOR_RANGE = ", (seq|op_id) = "


def read(source: Source, part: Part) -> None:
    part.format = "Nsight Systems export"
    with open_database(source.files[0], part) as export:
        _copy_tables(export)
    _number_ranks(source, part)
    _define_views(part)
    if not (timed := part.value("SELECT count(*) FROM device_work")):
        raise InputError(f"{source.path} holds no kernels. Record with nsys profile --trace=cuda.")
    part.warn_of_timeless_kernels(part.value("SELECT count(*) FROM activities") - timed)
    part.write("spans", "FROM nvtx UNION ALL BY NAME SELECT *, 'api' AS category FROM api_calls")
    linking.link(part, activity_in_sql(part, "FROM synchronisations"))
    part.write(
        "devices",
        """SELECT rank, device, 'nvidia' AS platform, nullif(name, '') AS chip,
            smCount AS multiprocessors, totalMemory AS memory_bytes,
            computeMajor || '.' || computeMinor AS compute_capability
        FROM (SELECT DISTINCT rank, device FROM device_work)
        LEFT JOIN (SELECT DISTINCT ON (id) * FROM gpus) ON id = device""",
    )
    if replays := part.value("SELECT count(*) FROM replays"):
        message = (
            f"Graph replays recorded whole, each shown as one kernel with its inner gaps: "
            f"{replays:,}. Record with --cuda-graph-trace=node to see their kernels."
        )
        part.warn("graphs_not_expanded", message, replays)
    part.advance(source.files[0].size)


def _copy_tables(export: Database) -> None:
    def integers(*names: str) -> dict[str, str]:
        return dict.fromkeys(names, "INTEGER")

    work = integers("start", "end", "deviceId", "streamId", "correlationId", "globalPid")
    kernel = integers("demangledName", "shortName", "gridX", "gridY", "gridZ")
    call = integers("start", "end", "globalTid", "correlationId", "nameId")
    event = integers("start", "end", "globalTid", "textId", "eventType")
    gpu = integers("id", "smCount", "totalMemory", "computeMajor", "computeMinor")
    export.copy("StringIds", {"id": "INTEGER", "value": "TEXT"}, "strings")
    numbered = partial(export.copy, numbered=True)
    numbered(f"{_ACTIVITY}KERNEL", work | kernel, "cuda_kernels")
    numbered(f"{_ACTIVITY}MEMCPY", work | integers("bytes", "copyKind"), "copies")
    numbered(f"{_ACTIVITY}MEMSET", work | integers("bytes"), "fills")
    numbered(f"{_ACTIVITY}GRAPH_TRACE", work, "replays")
    numbered(f"{_ACTIVITY}RUNTIME", call, "runtime")
    numbered("NVTX_EVENTS", event | {"text": "TEXT"}, "nvtx_events")
    export.copy(f"{_ACTIVITY}SYNCHRONIZATION", work | integers("syncType", "eventSyncId"), "waits")
    export.copy(f"{_ACTIVITY}CUDA_EVENT", work | integers("eventSyncId"), "cuda_events")
    export.copy("TARGET_INFO_GPU", gpu | {"name": "TEXT"}, "gpus")
    export.copy("TARGET_INFO_SESSION_START_TIME", integers("utcEpochNs"), "session")


def _number_ranks(source: Source, part: Part) -> None:
    """Processes that used a GPU come first, in the order of the GPUs that they used most."""
    part.execute(
        f"""
        CREATE VIEW listed AS
        SELECT *, 4 * row_id AS id FROM cuda_kernels UNION ALL BY NAME
        SELECT *, 4 * row_id + 1 AS id,
            'Memcpy ' || CASE copyKind WHEN 1 THEN 'HtoD' WHEN 2 THEN 'DtoH'
            WHEN 8 THEN 'DtoD' WHEN 10 THEN 'PtoP' ELSE 'other' END AS label FROM copies
        UNION ALL BY NAME SELECT *, 4 * row_id + 2 AS id, 'Memset' AS label FROM fills
        UNION ALL BY NAME SELECT *, 4 * row_id + 3 AS id, 'Graph replay' AS label FROM replays;

        CREATE VIEW activities AS
        SELECT *, coalesce(globalPid, (SELECT mode(globalTid) FROM runtime), 0) >> {_THREAD_BITS}
            AS global_id
        FROM listed;

        CREATE TABLE processes AS
        SELECT global_id, (global_id & {2**_THREAD_BITS - 1})::VARCHAR AS process,
            row_number() OVER (ORDER BY mode(deviceId), global_id) - 1 AS rank
        FROM activities GROUP BY global_id"""
    )
    if part.value("SELECT count(*) FROM processes") == 1 and rank_in_path(source.path) is not None:
        part.execute(f"UPDATE processes SET rank = {part.choose_rank(None, source.path)}")


def _define_views(part: Part) -> None:
    base_ns = part.value("SELECT utcEpochNs FROM session") or 0
    times = f'start + {base_ns} AS start_ns, greatest("end" - start, 0) AS duration_ns'
    on_thread = f"""JOIN processes ON global_id = globalTid >> {_THREAD_BITS}"""
    thread = f"rank, process, (globalTid & {2**_THREAD_BITS - 1})::VARCHAR AS thread"
    part.stage(
        "device_work",
        f"""SELECT activities.id, rank, deviceId AS device, streamId AS stream,
            coalesce(label, value, 'unknown') AS name, {times}, correlationId AS correlation,
            coalesce(starts_with(label, 'Mem'), false) AS is_copy, bytes,
            TRY(gridX * gridY * gridZ) AS blocks, NULL::VARCHAR AS process_group
        FROM activities JOIN processes USING (global_id)
        LEFT JOIN strings ON strings.id = coalesce(demangledName, shortName)
        WHERE start NOT NULL AND "end" NOT NULL""",
    )
    part.stage(
        "api_calls",
        f"""SELECT 2 * row_id AS id, {thread}, coalesce(value, 'unknown') AS name,
            {times}, correlationId AS correlation
        FROM runtime {on_thread} LEFT JOIN strings ON strings.id = nameId WHERE start NOT NULL""",
    )
    part.stage(
        "nvtx",
        rf"""SELECT 2 * row_id + 1 AS id, {thread}, {times},
            coalesce(text, value, 'unknown') AS message,
            CASE WHEN eventType = {_NVTX_MARK} THEN 'instant'
                WHEN {is_kv_transfer("message")} THEN 'kv_transfer'
                WHEN regexp_matches(message, '{_OPERATOR_RANGE}')
                    AND NOT regexp_matches(message, '^(ProfilerStep#|execute_|step\[|\[Executor)')
                THEN 'operator' ELSE 'range' END AS category,
            regexp_replace(message, '{_OPERATOR_RANGE}.*', '') AS name,
            '{{"Input Dims": '
                || nullif(regexp_extract(message, 'sizes = (\[[][\d, ]*\])', 1), '') || '}}' AS args
        FROM nvtx_events {on_thread} LEFT JOIN strings ON strings.id = textId
        WHERE start NOT NULL
            AND (eventType IN {_NVTX_RANGES} AND "end" NOT NULL OR eventType = {_NVTX_MARK})""",
    )
    part.execute(
        f"""CREATE VIEW operators AS FROM nvtx WHERE category = 'operator';

        CREATE VIEW synchronisations AS
        SELECT rank, {_SYNC_KINDS}[syncType] AS kind, {times}, correlationId AS correlation,
            deviceId AS device, streamId AS stream, event_stream, event_correlation
        FROM waits JOIN processes ON global_id = globalPid >> {_THREAD_BITS}
        LEFT JOIN (SELECT globalPid, eventSyncId, streamId AS event_stream,
            correlationId AS event_correlation FROM cuda_events) USING (globalPid, eventSyncId)"""
    )
