"""The stages of a step, in statistics over the steps of each phase."""

from collections.abc import Sequence

import numpy as np

from inferprof.analysis.split.admissions import request_rows
from inferprof.analysis.split.selection import Selector, select
from inferprof.analysis.split.summaries import Row, stage_rows, typical_step
from inferprof.analysis.stages import StageTimes, stage_times
from inferprof.capture.intervals import Integers
from inferprof.capture.schema import PHASES
from inferprof.capture.store import Capture
from inferprof.errors import InputError
from inferprof.table import Table

FIGURES = ("max_ms", "min_ms", "mean_ms", "std_ms", "count", "p50_ms", "p99_ms", "share")
COLUMNS = ("phase", "name", *FIGURES, "kind", "parent", "depth")
EXAMPLE = ("example_ms", "process", "thread", "start_ns", "end_ns", "request")


def has_stages(capture: Capture) -> bool:
    return bool(len(capture.once(stage_times).iterations["step"]))


def split(capture: Capture, selectors: Sequence[Selector] = ()) -> Table:
    """COLUMNS, then EXAMPLE: the row in one typical step."""
    times = capture.once(stage_times)
    if not has_stages(capture):
        raise InputError(
            "The capture marks no steps on the host, so it has no stages to split. "
            "Record it with a service profiler, or with step ranges in the trace."
        )
    by_phase = {selector.phase: selector for selector in selectors}
    wanted = [selector for selector in selectors if selector.narrows] or [
        by_phase.get(phase, Selector(phase)) for phase in PHASES
    ]
    chosen = np.unique(np.concatenate([select(capture, times, each) for each in wanted]))
    subject = by_phase.get("prefill", Selector("prefill")).request
    rows = []
    for phase in PHASES:
        if len(steps := chosen[times.iterations["phase"][chosen] == phase]):
            rows += [{"phase": phase, **row} for row in _rows(capture, times, steps, subject)]
    return Table.from_dicts(rows, (*COLUMNS, *EXAMPLE))


def _rows(capture: Capture, times: StageTimes, steps: Integers, subject: str | None) -> list[Row]:
    selected = np.zeros(len(times.iterations["step"]), bool)
    selected[steps] = True
    pieces = times.pieces[selected[times.pieces.iteration]]
    example = typical_step(pieces)
    rows = stage_rows(times, pieces, example)
    if times.iterations["phase"][example] == "decode":
        return rows
    before, after = request_rows(capture, times, steps, example, subject, rows[0]["name"])
    return [*before, *rows[:-1], *after, rows[-1]]
