"""Each task's step: by an engine's marks, by the profiler's numbers, or as any kernel's."""

from typing import Any

import pyarrow as pa

from inferprof.readers.base import Part
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import from_arrow, to_arrow
from inferprof.readers.columns.storing import write_records
from inferprof.readers.kernels import steps
from inferprof.readers.kernels.mark import Marks
from inferprof.readers.kernels.marks import find_marks, written_ranges
from inferprof.readers.kernels.work import Work

_DECIDED = "id AS call, label, rank, start_ns, wait_ns, launch_ns, launch_id, operator_id"
_DECIDED_IF_KNOWN = ("bytes", "group_size")


def with_steps(part: Part, tasks: str, labels: Any) -> Any:
    """Write `steps`, and return the tasks as `storing.store` takes them."""
    query = part.db.sql(tasks)
    cells = [_DECIDED, *(name for name in _DECIDED_IF_KNOWN if name in query.columns)]

    def fetched(more: str) -> Any:
        return query.select(", ".join([*cells, more])).to_arrow_table().combine_chunks()

    marks = find_marks(part, written_ranges(part))
    # An engine's marks tell phases and tokens, which the profiler's numbers do not.
    engine_marks = any(mark.batch.phase != "other" for own in marks.values() for mark in own)
    if not engine_marks and _write_numbered_steps(part, marks):
        return fetched("recorded_step AS step")
    deciding_ns = _deciding_time(part) if marks else "start_ns"
    decided = fetched(f"device, duration_ns, {deciding_ns} AS deciding_ns")
    work = _work(decided, labels)
    decided = decided.drop_columns(["device", "duration_ns", "deciding_ns"])
    for name, column in steps.place(part, work, marks, work.type).items():
        kind = pa.bool_() if name == "draft" else pa.int64()
        decided = decided.append_column(name, to_arrow(column).cast(kind))
    return decided


def _write_numbered_steps(part: Part, marks: Marks) -> bool:
    """Those of the tasks' `recorded_step`, if there are any."""
    numbered = part.rows(
        "SELECT DISTINCT rank, recorded_step FROM work WHERE recorded_step NOT NULL"
    )
    ranges = {
        (rank, mark.step): {
            "name": mark.name,
            "start_ns": mark.start_ns,
            "host_ns": mark.end_ns - mark.start_ns,
        }
        for rank, own in marks.items()
        for mark in own
        if mark.name.startswith("ProfilerStep")
    }
    if numbered:
        records = (
            {"rank": rank, "step": step, "phase": "other", "inferred": False}
            | ranges.get((rank, step), {})
            for rank, step in sorted(numbered)
        )
        write_records(part, "steps", records)
    return bool(numbered)


def _deciding_time(part: Part) -> str:
    """SQL for it. The vendor too places a kernel by its own time when its launch is not known."""
    if not part.value("SELECT true FROM listed WHERE replayed LIMIT 1"):
        return "coalesce(launch_ns, start_ns)"
    # The host runs ahead, but it launched a replay before it launched the kernel that runs next.
    following = """min(launch_ns) FILTER (kind = 'compute')
        OVER (PARTITION BY device ORDER BY start_ns DESC)"""
    return f"coalesce(launch_ns, least(start_ns, CASE WHEN replayed THEN {following} END))"


def _work(tasks: Any, labels: Any) -> Work:
    numbers = ("call", "rank", "device", "start_ns", "duration_ns", "launch_ns", "deciding_ns")
    label = from_arrow(tasks["label"])
    texts = [Labels.of(labels[name])[label] for name in ("name", "type", "class", "kind")]
    return Work(*[from_arrow(tasks[name]) for name in numbers] + texts)
