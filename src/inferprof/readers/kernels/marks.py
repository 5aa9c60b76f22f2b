"""Steps from the host ranges that mark them."""

import re
from collections.abc import Iterable

import numpy as np

from inferprof.capture.database import literal
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags, groups, latest, ordered
from inferprof.capture.step_marks import PROFILER_STEP, STEP_RANGE
from inferprof.readers.base import Part
from inferprof.readers.columns.gathering import fetched
from inferprof.readers.columns.rows import picked
from inferprof.readers.kernels.annotations import Annotation, parse
from inferprof.readers.kernels.mark import Mark, Marks
from inferprof.readers.kernels.spans import Spans, refuse_overflow
from inferprof.readers.kernels.speculation import DRAFT_FRAME, DRAFT_RANGE, join_rounds

MARKING_FRAME = rf"/(gpu_worker|worker|worker_v1)\.py\(\d+\): execute_model$|{DRAFT_FRAME}"
"""The only Python frames that tell anything of steps."""
# Some builds of SGLang write vLLM's marks beside their own.
_FRAMEWORK_SIGNS = {"SGLang": "step[", "vLLM": "execute_", "TensorRT-LLM": "[Executor]"}
_LONGEST_NAME = 2**16


def written_ranges(part: Part) -> Spans:
    """Of the spans that a part has written, those that may mark a step or move a KV cache."""
    return fetched(
        Spans,
        part,
        f"""FROM ({part.scan("spans")})
        WHERE CASE category
            WHEN 'python' THEN (suffix(name, ' execute_model') OR suffix(name, ' propose')
                    OR contains(name, 'draft'))
                AND regexp_matches(name, {literal(MARKING_FRAME)})
            WHEN 'range' THEN regexp_matches(name, {literal(f"{STEP_RANGE}|{DRAFT_RANGE}")})
            ELSE category = 'kv_transfer' END""",
    )


def find_marks(part: Part, ranges: Spans) -> Marks:
    """An engine's own marks say most, then vLLM's worker frame, then the profiler's steps.

    The Python frames among the `ranges` must all be marking ones.
    """
    marking = ranges.category.among("range") & ranges.name.match(f"{STEP_RANGE}|{DRAFT_RANGE}")
    ranges = ranges[marking | ranges.category.among("python")]
    refuse_overflow(ranges)
    ranges = ranges[ordered(ranges.start_ns, -ranges.duration_ns)]
    drafts = ranges.name.match(f"{DRAFT_RANGE}|{DRAFT_FRAME}")
    preference = np.select(
        [drafts, ranges.category.among("python"), ranges.name.match("^Profiler")], [4, 2, 3], 1
    )
    marks: Marks = {}
    names: set[str] = set()
    for rank, own in groups(ranges.rank):
        best = own[(preference[own] == preference[own].min()) & ~drafts[own]]
        steps, drafting = _listed(ranges[best]), _listed(ranges[own[drafts[own]]])
        names.update(name for name, *_ in (*steps, *drafting))
        if steps:
            marks[rank] = join_rounds(_outermost(steps), drafting)
    number_steps(marks)
    for framework, sign in _FRAMEWORK_SIGNS.items():
        if any(sign in name for name in names):
            part.add("metadata", key="framework", value=framework)
            part.framework = framework
            break
    return marks


def _listed(ranges: Spans) -> list[tuple[str, int, int]]:
    names = (str(name)[:_LONGEST_NAME] for name in ranges.name.tolist())
    return list(zip(names, ranges.start_ns.tolist(), ranges.end_ns.tolist(), strict=True))


def _outermost(ranges: Iterable[tuple[str, int, int]]) -> list[Mark]:
    """A range within another marks the same step, and knows its batch better."""
    marks: list[Mark] = []
    for name, start_ns, end_ns in ranges:
        batch = parse(name) or Annotation()
        samples_later = "execute_" in name or "[Executor]" in name
        if marks and start_ns < marks[-1].end_ns and end_ns <= marks[-1].end_ns:
            if not name.lower().startswith("step[draft"):
                marks[-1].batch = batch.completed_by(marks[-1].batch)
            else:
                marks[-1].drafts.append((start_ns, end_ns))
            marks[-1].samples_later &= samples_later
        else:
            numbered = re.fullmatch(PROFILER_STEP, name, re.ASCII)
            number = int(numbered[1]) if numbered else None
            marks.append(Mark(name, start_ns, end_ns, batch, number, samples_later))
    return marks


def number_steps(marks: Marks) -> None:
    for steps in marks.values():
        numbered = len({mark.number for mark in steps} - {None}) == len(steps)
        for place, mark in enumerate(steps):
            mark.step = mark.number if numbered and mark.number is not None else place


class Placing:
    """For each of some launches, the last mark of its rank that began before it."""

    def __init__(self, marks: Marks, rank: Integers, launch_ns: Integers) -> None:
        self.marks = [mark for steps in marks.values() for mark in steps]
        self.ranks = np.array([rank for rank in marks for _ in marks[rank]], np.int64)
        times = [(mark.start_ns, mark.end_ns) for mark in self.marks]
        start_ns, end_ns = np.array(times, np.int64).reshape(-1, 2).T
        self.mark = latest((self.ranks, start_ns), (rank, launch_ns))
        """Its place in `marks`, or -1."""
        self.inside: Flags = (self.mark >= 0) & (launch_ns <= picked(end_ns, self.mark))

    def counts(self, chosen: Flags) -> Integers:
        """For each mark, how many of its launches are chosen."""
        return np.bincount(self.mark[chosen] + 1, minlength=len(self.marks) + 1)[1:]
