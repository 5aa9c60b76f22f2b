"""Gives each kernel the marked step in which it was launched."""

from statistics import median_low

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, Flags, groups, latest, ordered
from inferprof.readers.base import Part
from inferprof.readers.columns.rows import picked
from inferprof.readers.columns.storing import write_records
from inferprof.readers.kernels.collectives import SEND_OR_RECEIVE
from inferprof.readers.kernels.dummies import LEAST_SHARE, dummy_batches
from inferprof.readers.kernels.mark import Marks
from inferprof.readers.kernels.marks import Placing, number_steps
from inferprof.readers.kernels.work import Work

_MODEL_WORK = ("matmul", "moe", "attention", "linear_attention", "communication")


def by_launch(part: Part, work: Work, marks: Marks) -> dict[str, Integers]:
    """Write `steps`, and return the kernels' `step`, with `draft` if any step drafts."""
    placing = Placing(marks, work.rank, work.deciding_ns)
    kept = np.ones(len(placing.marks), bool)
    if part.framework == "vLLM":
        for change in (_add_dummy_batches, _join_waiting_steps):
            if change(work, marks, placing):
                number_steps(marks)
                placing = Placing(marks, work.rank, work.deciding_ns)
        kept = ~_are_empty(work, placing)
    records = (
        {
            "rank": rank,
            "step": mark.step,
            "inferred": False,
            "name": mark.name,
            "start_ns": mark.start_ns,
            "host_ns": mark.end_ns - mark.start_ns,
            **vars(mark.batch),
        }
        for rank, mark, is_kept in zip(placing.ranks.tolist(), placing.marks, kept, strict=True)
        if is_kept
    )
    write_records(part, "steps", records)
    is_in_step = picked(kept, placing.mark) & (placing.inside | _finish_steps(work, placing))
    numbers = np.array([mark.step for mark in placing.marks])
    steps = picked(numbers, np.where(is_in_step, placing.mark, -1))
    drafts = [(rank, *times) for rank in marks for mark in marks[rank] for times in mark.drafts]
    if not drafts:
        return {"step": steps}
    ranks, from_ns, to_ns = np.array(drafts).T
    until_ns = picked(to_ns, latest((ranks, from_ns), (work.rank, work.deciding_ns)))
    return {"step": steps, "draft": np.where(is_in_step, work.deciding_ns <= until_ns, NULL)}


def _finish_steps(work: Work, placing: Placing) -> Flags:
    """What is launched between two ranges finishes the first, if any of it samples or, in a
    pipeline, hands over.
    """
    hands_over = work.kernel_class.among("communication") & work.name.match(SEND_OR_RECEIVE)
    finishes = (work.kernel_class.among("sampling") | hands_over) & ~placing.inside
    samples_later = np.array([mark.samples_later for mark in placing.marks])
    finished: Flags = samples_later & (placing.counts(finishes) > 0)
    return picked(finished, placing.mark)


def _are_empty(work: Work, placing: Placing) -> Flags:
    """vLLM marks a step for no requests when it has only some to forget, or all are in flight."""
    runs_model = placing.counts(work.kernel_class.among(*_MODEL_WORK) & placing.inside) > 0
    empty: Flags = np.array([mark.batch.requests == 0 for mark in placing.marks]) & ~runs_model
    return empty


def _add_dummy_batches(work: Work, marks: Marks, placing: Placing) -> bool:
    multiplies = work.kernel_class.among("matmul")
    inner, outer = (placing.counts(multiplies & each) for each in (placing.inside, ~placing.inside))
    may_have_dummies = np.zeros(len(placing.marks), bool)
    per_step = {}
    for rank, own in groups(placing.ranks):
        per_step[rank] = median_low(inner[own][inner[own] > 0].tolist() or [0])
        if per_step[rank]:
            may_have_dummies[own] = (outer[own] > 1) & (outer[own] >= LEAST_SHARE * per_step[rank])
    rows = np.flatnonzero(picked(may_have_dummies, placing.mark) & ~placing.inside)
    rows = rows[ordered(work.deciding_ns[rows], work.id[rows])]
    found = False
    for mark, own in groups(placing.mark[rows]):
        rank = int(placing.ranks[mark])
        if dummies := dummy_batches(work[rows[own]], per_step[rank]):
            marks[rank] += dummies
            found = True
    for steps in marks.values() if found else ():
        steps.sort(key=lambda mark: mark.start_ns)
    return found


def _join_waiting_steps(work: Work, marks: Marks, placing: Placing) -> bool:
    """An empty step before one that decodes is a wait for a pipeline, and no lack of requests."""
    are_empty = _are_empty(work, placing)
    for rank, own in groups(placing.ranks):
        kept, decodes = [], False
        for at in reversed(own.tolist()):
            if not are_empty[at]:
                decodes = bool(placing.marks[at].batch.decode_tokens)
            elif decodes:
                continue
            kept.append(placing.marks[at])
        marks[rank] = kept[::-1]
    return sum(map(len, marks.values())) < len(placing.marks)
