"""The dialect of torch.profiler (Kineto): CUDA, ROCm and CPU-only, from 2021 on."""

import re
from functools import partial
from typing import Any

from inferprof.capture.database import literal
from inferprof.capture.step_marks import STEP_RANGE
from inferprof.readers import layouts
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome import records_graph_capture
from inferprof.readers.chrome.scan import Trace, scan
from inferprof.readers.files import File
from inferprof.readers.gpu import cpu, linking
from inferprof.readers.gpu.names import ROCM_COPY
from inferprof.readers.kernels.collectives import is_kv_transfer

# Each with its spelling of 2021.
_KERNELS = "('kernel', 'Kernel')"
_COPIES = "('gpu_memcpy', 'gpu_memset', 'Memcpy', 'Memset')"
_OPERATORS = "('cpu_op', 'Operator')"
_API_CALLS = "('cuda_runtime', 'cuda_driver', 'Runtime', 'xpu_runtime', 'xpu_driver')"
_RANGES_AND_FRAMES = "('user_annotation', 'python_function')"
_ON_DEVICE = f"ph = 'X' AND (cat IN {_KERNELS} OR cat IN {_COPIES})"
_MERGED_LABEL = r"^\[(TP\d[^]]*)\]"
_LONGEST_WAIT_AFTER_ZERO_NS = 10**9

_DEVICE_ARGUMENTS = """'{"device": "BIGINT", "stream": "BIGINT", "correlation": "BIGINT",
    "grid": ["BIGINT"], "bytes": "BIGINT", "Process Group Name": "VARCHAR"}'"""
_CALL_ARGUMENTS = """'{"correlation": "BIGINT", "kernel": "VARCHAR"}'"""
_WAIT_ARGUMENTS = """'{"device": "BIGINT", "stream": "BIGINT", "correlation": "BIGINT",
    "wait_on_stream": "BIGINT", "wait_on_cuda_event_record_corr_id": "BIGINT"}'"""


def wrote(part: Part) -> bool:
    categories = (_KERNELS, _COPIES, _OPERATORS, _API_CALLS, _RANGES_AND_FRAMES)
    known = " OR ".join(f"cat IN {each}" for each in categories)
    return bool(part.value(f"SELECT true FROM events WHERE {known} LIMIT 1"))


def read_events(trace: Trace, source: Source, part: Part) -> None:
    part.format = "PyTorch trace"
    _define_views(trace, part)
    part.write("spans", "FROM host_events")
    listed = part.value(f"SELECT count(*) FROM events WHERE {_ON_DEVICE}")
    part.warn_of_timeless_kernels(listed - part.value("SELECT count(*) FROM device_work"))
    if records_graph_capture(source.files[0]):
        message = (
            f"{trace.path.name} records graphs being captured, not a run. Its use is to lend "
            "shapes to a trace of their replays, so give that trace too."
        )
        part.warn("graph_capture_alone", message, 1)
    if world_size := _whole(_mapping(trace.field("distributedInfo")).get("world_size")):
        part.add("metadata", key="world_size", value=str(world_size))
    launches = "SELECT true FROM api_calls WHERE contains(name, 'Launch')"
    if part.value(f"SELECT true FROM device_work UNION ALL {launches} LIMIT 1"):
        linking.link(part, [partial(_read_capture_trace, file) for file in source.companions])
        _add_gpus(trace, part)
    else:
        part.host_only = True
        # With no device, Gloo's ranges are all there is of communication.
        _define_operators(part, "category = 'operator' OR starts_with(name, 'gloo:')")
        cpu.write_self_times(part)
        for (rank,) in part.rows("SELECT DISTINCT rank FROM host_events"):
            part.add("devices", rank=rank, host=_text(trace.field("host_name")), platform="cpu")
        part.note(
            "cpu_only", "The trace has no device work, so times are operators' CPU self times."
        )
    _note_layout(trace, part)


def _note_layout(trace: Trace, part: Part) -> None:
    info = _mapping(trace.field("distributedInfo"))
    framework = part.framework or ("vLLM" if trace.field("vllm_version") else None)
    if len(part.layouts) == 1:
        (shown,) = part.layouts.values()
        shown.update(layouts.from_torch(info, framework))


def _read_capture_trace(file: File, part: Part) -> None:
    _define_views(scan([file], part), part)


def _define_views(trace: Trace, part: Part) -> None:
    # Until 2022, ranges were filed as operators.
    is_step = f"regexp_matches(name, {literal(STEP_RANGE)})"
    operator_names = f"SELECT DISTINCT name FROM events WHERE cat IN {_OPERATORS}"
    if not part.value(f"SELECT bool_or({is_step}) FROM ({operator_names})"):
        is_step = "false"
    part.define(
        "timed",
        f"""SELECT n AS id, {_rank(trace, part)}::BIGINT AS rank, ph, cat, pid, tid, args,
            coalesce(name, 'unknown') AS name, start_ns + {trace.base_ns} AS start_ns,
            greatest(duration_ns, 0) AS duration_ns
        FROM events WHERE rank NOT NULL AND {_has_start(part)}
            AND (duration_ns NOT NULL OR cat IN {_API_CALLS})""",
    )
    part.define(
        "host_events",
        f"""SELECT *, pid AS process, tid AS thread,
            CASE WHEN cat IN {_RANGES_AND_FRAMES} AND {is_kv_transfer("name")} THEN 'kv_transfer'
                WHEN cat = 'python_function' THEN 'python' WHEN cat IN {_API_CALLS} THEN 'api'
                WHEN cat = 'user_annotation' OR {is_step} THEN 'range'
                ELSE 'operator' END AS category
        FROM timed
        WHERE ph = 'X'
            AND (cat IN {_RANGES_AND_FRAMES} OR cat IN {_OPERATORS} OR cat IN {_API_CALLS})""",
    )
    part.view("ranges", "FROM host_events WHERE category = 'range'")
    part.view(
        "synchronisations",
        f"""SELECT rank, start_ns, duration_ns, found.correlation, found.device, found.stream,
            CASE name WHEN 'Stream Wait Event' THEN 'stream_wait'
                WHEN 'Event Sync' THEN 'event_sync' WHEN 'Stream Sync' THEN 'stream_sync'
                WHEN 'Context Sync' THEN 'device_sync' END AS kind,
            nullif(found.wait_on_stream, -1) AS event_stream,
            found.wait_on_cuda_event_record_corr_id AS event_correlation
        FROM (SELECT *, TRY(json_transform(args, {_WAIT_ARGUMENTS})) AS found
            FROM timed WHERE cat = 'cuda_sync')""",
    )
    _define_operators(part, f"cat IN {_OPERATORS} AND category = 'operator'")
    part.stage(
        "api_calls",
        f"""SELECT id, rank, tid AS thread, name, start_ns, duration_ns, args,
            unnest(TRY(json_transform(args, {_CALL_ARGUMENTS})))
        FROM timed WHERE ph = 'X' AND cat IN {_API_CALLS}""",
    )
    part.stage(
        "device_work",
        f"""
        SELECT id, rank, name, start_ns, duration_ns, found.correlation, found.bytes,
            coalesce(found.device, {_last_number("pid")}) AS device,
            coalesce(found.stream, {_last_number("tid")}) AS stream,
            cat IN {_COPIES} OR regexp_matches(name, '{ROCM_COPY}') AS is_copy,
            TRY(found.grid[1] * found.grid[2] * found.grid[3]) AS blocks,
            found."Process Group Name" AS process_group,
            if(contains(args, 'msg nelems'), args, NULL) AS message
        FROM (SELECT *, TRY(json_transform(args, {_DEVICE_ARGUMENTS})) AS found
            FROM timed WHERE {_ON_DEVICE})""",
    )


def _define_operators(part: Part, condition: str) -> None:
    cells = "id, rank, thread, name, start_ns, duration_ns, args"
    part.view("operators", f"SELECT {cells} FROM host_events WHERE {condition}")


def _last_number(label: str) -> str:
    return rf"TRY_CAST(regexp_extract({label}, '\d+$') AS BIGINT)"


def _has_start(part: Part) -> str:
    """The writer turns a time that it lacks into 0, which would stretch the trace over months."""
    first_ns = part.value("SELECT min(start_ns) FROM events WHERE ph = 'X' AND start_ns > 0")
    return "start_ns > 0" if (first_ns or 0) >= _LONGEST_WAIT_AFTER_ZERO_NS else "start_ns NOT NULL"


def _rank(trace: Trace, part: Part) -> str:
    """SQL for an event's rank. SGLang's merged trace puts a rank's label before each pid."""
    label = f"regexp_extract(pid, {literal(_MERGED_LABEL)}, 1)"
    merged = part.rows(f"SELECT DISTINCT {label} FROM events WHERE starts_with(pid, '[TP')")
    if labels := sorted((text for (text,) in merged if text), key=_place_in_job):
        part.ranks_recorded = True
        numbers = [_place_in_job(text)[1] for text in labels]
        ranks = numbers if len(set(numbers)) == len(labels) else range(len(labels))
        for text, number in zip(labels, ranks, strict=True):
            part.layouts[number] = {**layouts.from_name(text), "world_size": len(labels)}
        cases = (f"WHEN {literal(text)} THEN {n}" for text, n in zip(labels, ranks, strict=True))
        return f"CASE {label} {' '.join(cases)} END"
    rank = part.choose_rank(
        _whole(_mapping(trace.field("distributedInfo")).get("rank")), trace.path
    )
    part.layouts[rank] = layouts.from_name(trace.path.name)
    return str(rank)


def _place_in_job(label: str) -> tuple[int, int, int]:
    places = {axis: int(number) for axis, number in re.findall(r"([A-Z]{2})(\d{1,6})", label)}
    return places.get("PP", 0), places.get("TP", 0), places.get("DP", 0)


def _add_gpus(trace: Trace, part: Part) -> None:
    listed = trace.field("deviceProperties")
    gpus = [_mapping(gpu) for gpu in listed] if isinstance(listed, list) else []
    calls = part.value("SELECT mode(left(name, 2)) FROM api_calls")
    platform = {"hi": "amd", "cu": "nvidia"}.get(calls)
    used = part.rows(
        """SELECT DISTINCT rank, device
        FROM (SELECT DISTINCT rank FROM api_calls) FULL JOIN device_work USING (rank)"""
    )
    for rank, device in used:
        # On ROCm the number need not index the list; a host's GPUs are usually all alike.
        numbered = [gpu for gpu in gpus if gpu.get("id") == device]
        alike = len({str(gpu.get("name")) for gpu in gpus}) == 1
        gpu = numbered[0] if numbered else gpus[0] if alike else {}
        major, minor = _whole(gpu.get("computeMajor")), _whole(gpu.get("computeMinor"))
        part.add(
            "devices",
            rank=rank,
            device=device,
            host=_text(trace.field("host_name")),
            platform=platform,
            chip=_text(gpu.get("name")),
            multiprocessors=_whole(gpu.get("numSms")),
            compute_capability=None if major is None else f"{major}.{minor or 0}",
            memory_bytes=_whole(gpu.get("totalGlobalMem")),
        )


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value and value.isprintable() else None


def _whole(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"[0-9]{1,18}", str(value)) else None
