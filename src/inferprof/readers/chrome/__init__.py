"""Chrome traces. One scanner reads the container; a dialect gives its events their meaning."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from inferprof.readers.base import Source, rank_in_path
from inferprof.readers.files import File

FRAME = "python_function"
"""The category of most events in a trace with stacks. Their arguments are only ids."""
OPERATOR = "cpu_op"

_OBJECT_FORM = re.compile(rb'\s*\{.*?"(traceEvents"\s*:\s*\[|deviceProperties")', re.DOTALL)
_ARRAY_FORM = re.compile(rb'\s*\[\s*\{.*?"ph"\s*:', re.DOTALL)
_GRAPH_CAPTURE_MARK = re.compile(rb'"capture_\d+_[A-Z_]+"')
_STEP_MARK = re.compile(rb'"(execute_\w*context|step\[)')
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,9})')
_CAPTURE_FOLDERS = ("capture_traces", "graph_capture_profile")
_CAPTURE_NAME = re.compile(r"graph_capture|Runner_bs_\d+_rank\d")


def is_trace(file: File) -> bool:
    return bool(_OBJECT_FORM.match(file.head) or _ARRAY_FORM.match(file.head))


def is_api_server(trace: Path) -> bool:
    """Whether it is named as vLLM names the trace of its front end, which runs no model."""
    return "async_llm" in trace.name


def find(files: Sequence[File]) -> list[Source]:
    """One source per trace. Traces of graph capture only lend shapes to the traces beside them."""
    traces = [file for file in files if is_trace(file)]
    given = [file for file in traces if records_graph_capture(file)]
    runs = [file for file in traces if file not in given] or traces
    runs = [file for file in runs if not _merges_others(file, runs)]
    skipped = tuple(set(traces) - set(runs))
    captures = {
        folder: _graph_captures_for(folder, given) for folder in {file.path.parent for file in runs}
    }
    return [
        Source(
            "inferprof.readers.chrome.dialects:read",
            (file,),
            companions=_of_same_rank(file, captures[file.path.parent]),
            covers=skipped,
        )
        for file in runs
    ]


def records_graph_capture(file: File) -> bool:
    named = file.path.parent.name in _CAPTURE_FOLDERS or _CAPTURE_NAME.search(file.name)
    marked = named or _GRAPH_CAPTURE_MARK.search(file.head)
    # SGLang's runners mark the forwards that they capture as steps.
    return bool(marked) and ("Runner_bs_" in file.name or not _STEP_MARK.search(file.head))


def _merges_others(file: File, traces: Sequence[File]) -> bool:
    """SGLang's `merged-<id>`, if ranks of that id are here. Other copies are found once read."""
    merged = re.match(r"merged-(.+)\.trace\.json", file.name)
    return bool(merged and any(f"{merged[1]}-TP-0" in other.name for other in traces))


def _graph_captures_for(folder: Path, given: Sequence[File]) -> list[File]:
    """Those in or under the folder, even if they were not asked for; or else all that were."""
    found = {file.path: file for file in given if folder in file.path.parents}
    for path in (
        path for name in ("", *_CAPTURE_FOLDERS) for path in (folder / name).glob("*.json*")
    ):
        with suppress(OSError):
            if path.is_file() and is_trace(file := File(path)) and records_graph_capture(file):
                found[path] = file
    return [found[path] for path in sorted(found)] or list(given)


def _of_same_rank(trace: File, captures: Sequence[File]) -> tuple[File, ...]:
    others = [file for file in captures if file.path != trace.path]
    return tuple([file for file in others if _rank(file) == _rank(trace)] or others)


def _rank(file: File) -> int | None:
    recorded = _RANK.search(file.head)
    return int(recorded[1]) if recorded else rank_in_path(file.path)
