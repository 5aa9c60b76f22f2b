"""The dialect of torch.profiler (Kineto): CUDA, ROCm and CPU-only, from 2021 on."""

import re
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import distinct
from inferprof.readers import layouts
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome import records_graph_capture
from inferprof.readers.chrome.scan import Trace, scan
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import listed, picked, whole_numbers
from inferprof.readers.columns.storing import appending
from inferprof.readers.files import File
from inferprof.readers.gpu import cpu, linking
from inferprof.readers.gpu.activity import Activity
from inferprof.readers.gpu.kineto_events import CATEGORIES, KinetoEvents, RankOf
from inferprof.readers.kernels.spans import Spans
from inferprof.system.threads import working_beside

_MERGED_LABEL = re.compile(r"\[(TP[0-9][^]]*)\]")
_FULL = ("id", "rank", "name", "category", "start_ns", "duration_ns")
_PIECES_AHEAD = 12


def wrote(trace: Trace) -> bool:
    return any(each.among(*CATEGORIES).any() for (each,) in trace.events.columns("cat"))


def read_events(trace: Trace, source: Source, part: Part) -> None:
    part.format = "PyTorch trace"
    events = KinetoEvents(trace, _ranks(trace, part))
    if records_graph_capture(source.files[0]):
        message = (
            f"{trace.path.name} records graphs being captured, not a run. Its use is to lend "
            "shapes to a trace of their replays, so give that trace too."
        )
        part.warn("graph_capture_alone", message, 1)
    if world_size := _whole(_mapping(trace.field("distributedInfo")).get("world_size")):
        part.add("metadata", key="world_size", value=str(world_size))
    ranks: set[int] = set()
    with ExitStack() as writing:
        append = writing.enter_context(appending(part, "spans", _FULL))
        beside = writing.enter_context(working_beside(_PIECES_AHEAD))

        def keep(spans: Spans) -> None:
            beside(partial(append, vars(spans)))
            ranks.update(spans.rank[distinct(spans.rank)[0]].tolist())

        activity, timeless = events.activity(keep)
        part.warn_of_timeless_kernels(timeless)
        if len(activity.work) or activity.calls.name.match("Launch").any():
            captures = [partial(_read_capture_trace, file) for file in source.companions]
            linking.link(part, activity, captures, await_spans=writing.close)
            _add_gpus(trace, activity, part)
        else:
            _read_cpu_alone(trace, activity, ranks, part)
    _note_layout(trace, part)


def _read_cpu_alone(trace: Trace, activity: Activity, ranks: set[int], part: Part) -> None:
    part.host_only = True
    cpu.write_self_times(part, activity)
    for rank in sorted(ranks):
        part.add("devices", rank=rank, host=_text(trace.field("host_name")), platform="cpu")
    part.note("cpu_only", "The trace has no device work, so times are operators' CPU self times.")


def _note_layout(trace: Trace, part: Part) -> None:
    info = _mapping(trace.field("distributedInfo"))
    framework = part.framework or ("vLLM" if trace.field("vllm_version") else None)
    if len(part.layouts) == 1:
        (shown,) = part.layouts.values()
        shown.update(layouts.from_torch(info, framework))


def _read_capture_trace(file: File, part: Part) -> Activity:
    trace = scan([file], part)
    return KinetoEvents(trace, _ranks(trace, part)).activity()[0]


def _ranks(trace: Trace, part: Part) -> RankOf:
    """SGLang's merged trace puts a rank's label before each pid."""
    pids = {pid for (own,) in trace.events.columns("pid") for pid in own.words.to_pylist()}
    merged = {pid: found[1] for pid in pids if (found := _MERGED_LABEL.match(pid))}
    if not (labels := sorted(sorted(set(merged.values())), key=_place_in_job)):
        recorded = _whole(_mapping(trace.field("distributedInfo")).get("rank"))
        rank = part.choose_rank(recorded, trace.path)
        part.layouts[rank] = layouts.from_name(trace.path.name)
        return lambda pids: np.full(len(pids), rank)
    part.ranks_recorded = True
    numbers = [_place_in_job(text)[1] for text in labels]
    numbering = numbers if len(set(numbers)) == len(labels) else range(len(labels))
    ranks = dict(zip(labels, numbering, strict=True))
    for text, number in ranks.items():
        part.layouts[number] = {**layouts.from_name(text), "world_size": len(labels)}

    def ranks_of(pids: Labels) -> Integers:
        of_words = (ranks.get(merged.get(pid, "")) for pid in pids.words.to_pylist())
        return picked(whole_numbers(of_words), pids.codes)

    return ranks_of


def _place_in_job(label: str) -> tuple[int, int, int]:
    places = {axis: int(number) for axis, number in re.findall(r"([A-Z]{2})(\d{1,6})", label)}
    return places.get("PP", 0), places.get("TP", 0), places.get("DP", 0)


def _add_gpus(trace: Trace, activity: Activity, part: Part) -> None:
    described = trace.field("deviceProperties")
    gpus = [_mapping(gpu) for gpu in described] if isinstance(described, list) else []
    calls, work = activity.calls, activity.work
    prefixes = calls.name.mapped(lambda name: name[:2])
    usual = prefixes.words[np.bincount(prefixes.codes).argmax()].as_py() if len(calls) else ""
    platform = {"hi": "amd", "cu": "nvidia"}.get(usual)
    firsts, _ = distinct(work.rank, work.device)
    used = list(zip(listed(work.rank[firsts]), listed(work.device[firsts]), strict=True))
    idle = set(listed(calls.rank[distinct(calls.rank)[0]])) - {rank for rank, _ in used}
    used += [(rank, None) for rank in sorted(idle)]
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
