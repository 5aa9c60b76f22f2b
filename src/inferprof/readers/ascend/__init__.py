"""Ascend operator profiles. One run is often stored several ways at once; the best one is read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from inferprof.readers import chrome, layouts, sqlite
from inferprof.readers.ascend import peers, transits
from inferprof.readers.ascend.companions import read_companion
from inferprof.readers.ascend.header import is_step_times, kernel_header
from inferprof.readers.base import Part, Source
from inferprof.readers.files import File

_OUTPUT_FOLDER = re.compile(
    r"ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|timeline|summary|device_\d+"
)
_TRACE_SIGNS = re.compile(rb'"(Ascend Hardware|Task Type|connection_id|Fwd thread id)"')
# Large exports come in slices; in 2023, msprof wrote a timeline per device, model and iteration.
_SLICE = re.compile(r"(.*_slice|msprof_\d{1,3}_\d+)_(\d+).*")
_INFO = re.compile(r"profiler_info(_\d+)?\.json|info\.json\.\d+")
_METADATA = "profiler_metadata.json"
_LARGEST_METADATA_BYTES = 16 * 2**20
_RAW_FOLDER = re.compile(r"PROF_\d+_\w+")


@dataclass
class _Run:
    """What one process left in one folder."""

    tables: list[File] = field(default_factory=list)
    databases: list[File] = field(default_factory=list)
    traces: list[File] = field(default_factory=list)
    step_times: list[File] = field(default_factory=list)


def find(files: Sequence[File]) -> list[Source]:
    runs: dict[Path, _Run] = defaultdict(_Run)
    for file in files:
        if sqlite.has_tables(file, "STRING_IDS", "TASK"):
            runs[run_folder(file.path)].databases.append(file)
        elif chrome.is_trace(file):
            if _is_ascend_trace(file):
                runs[run_folder(file.path)].traces.append(file)
        elif kernel_header(file):
            runs[run_folder(file.path)].tables.append(file)
        elif is_step_times(file):
            runs[run_folder(file.path)].step_times.append(file)
    return [source for folder, run in runs.items() for source in _sources(folder, run)]


def run_folder(path: Path) -> Path:
    """The folder of the process that wrote a file: above the vendor's own subfolders."""
    folder = path.parent
    while _OUTPUT_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    if _RAW_FOLDER.fullmatch(folder.name) and (folder.parent / "ASCEND_PROFILER_OUTPUT").is_dir():
        return folder.parent
    return folder


def _is_ascend_trace(file: File) -> bool:
    named = file.name.startswith(("trace_view", "msprof"))
    return file.head.lstrip().startswith(b"[") and (named or bool(_TRACE_SIGNS.search(file.head)))


def _sources(folder: Path, run: _Run) -> Iterator[Source]:
    """In the vendor's layout all files are of one run. Loose ones may not be, so all are read."""
    everything = (*run.tables, *run.databases, *run.traces)
    one_run = any(file.path.parent != folder for file in everything)
    tables, databases, traces = (
        _slices(_preferring("ASCEND_PROFILER_OUTPUT", files) if one_run else files)
        for files in (run.tables, run.databases, run.traces)
    )
    info = _info(folder, "profiler_info*") or _info(folder, "device_*/info.json.*")
    names = (transits.FILE_NAME, peers.FILE_NAME)
    beside = dict.fromkeys(file.path.with_name(name) for file in everything for name in names)
    info += tuple(File(path) for path in [folder / _METADATA, *beside] if path.is_file())
    for file in [] if everything else run.step_times:
        yield Source(f"{__name__}.step_times:read", (file,), info)
    covered = (*everything, *run.step_times)
    timeline = traces.pop() if len(traces) == 1 and len(tables) == 1 else ()
    for files in tables:
        chips = databases[0] if one_run and databases else ()
        yield Source(f"{__name__}.table:read", files, (*info, *timeline, *chips), covered)
    if one_run and tables:
        return
    for files in databases:
        logs = sqlite.write_ahead_log(files[0])
        yield Source(f"{__name__}.database:read", files, (*info, *logs), covered)
    for files in [] if one_run and databases else traces:
        yield Source(f"{chrome.__name__}.dialects:read", files, info, covered)


def _preferring(folder_name: str, files: list[File]) -> list[File]:
    return [file for file in files if file.path.parent.name == folder_name] or files


def _slices(files: Sequence[File]) -> list[tuple[File, ...]]:
    """The slices of one export together, each once, and every other file alone."""
    groups: dict[Path, dict[tuple[str, bytes], File]] = defaultdict(dict)
    for file in files:
        named = _SLICE.fullmatch(file.name)
        export, number = named.groups() if named else (file.name, "")
        # Exporting again writes the same slices under a later time.
        groups[file.path.with_name(export)][number, file.head] = file
    return [tuple(group.values()) for group in groups.values()]


def _info(folder: Path, pattern: str) -> tuple[File, ...]:
    paths = sorted(folder.glob(pattern))
    return tuple(File(path) for path in paths if _INFO.fullmatch(path.name) and path.is_file())


def _settings(source: Source) -> tuple[int | None, int | None]:
    """The rank and the profiling level that profiler_info.json records, where it is at hand."""
    infos = [file for file in source.companions if _INFO.fullmatch(file.name)]
    if len(infos) != 1:
        return None, None
    level = re.search(rb'"_profiler_level"\s*:\s*"Level(\d)"', infos[0].head)
    rank = re.search(rb'"rank_id"\s*:\s*"?(\d{1,9})', infos[0].head) or re.search(
        rb"_(\d{1,9})\.", infos[0].name.encode()
    )
    return int(rank[1]) if rank else None, int(level[1]) if level else None


@lru_cache(1)
def metadata_of(source: Source, part: Part) -> dict[str, Any]:
    """What profiler_metadata.json holds, if it is at hand. A fault in it is told once."""
    content = read_companion(source, part, _METADATA, json.loads, _LARGEST_METADATA_BYTES)
    return content if isinstance(content, dict) else {}


def describe_rank(source: Source, part: Part, *more: object) -> tuple[int, int | None]:
    """Choose the rank, from the settings or else from `more`, and note its layout.

    Returns the rank and the profiling level.
    """
    recorded, level = _settings(source)
    known = (rank for rank in (recorded, *more) if isinstance(rank, int) and rank >= 0)
    rank = part.choose_rank(next(known, None), source.path)
    named = layouts.from_name(run_folder(source.path).name)
    part.layouts[rank] = {**named, **layouts.from_ascend(metadata_of(source, part), rank)}
    return rank, level


def still_raw(rest: Sequence[File], sources: Sequence[Source]) -> list[tuple[Path, str]]:
    """Folders that were recorded but not exported, each with the step that is missing."""
    read = {folder for source in sources for folder in source.path.parents}
    raw: dict[Path, str] = {}
    for folder in {folder for file in rest for folder in file.path.parents} - read:
        from_torch = folder.name.endswith(("_ascend_pt", "_ascend_ms"))
        if _RAW_FOLDER.fullmatch(folder.name) and not any(folder.parent.glob("profiler_info*")):
            if not (folder / "mindstudio_profiler_output").is_dir():
                raw[folder] = f"msprof --export=on --output={folder}"
        elif from_torch or (folder / "FRAMEWORK").is_dir() or any(folder.glob("profiler_info*")):
            raw[folder] = f"torch_npu.profiler.profiler.analyse({json.dumps(str(folder))})"
    return [
        (folder, f"holds no exported kernels. If it is still raw, export it with {step}")
        for folder, step in sorted(raw.items())
        if not raw.keys() & set(folder.parents)
    ]
