"""Gives each kernel the marked step in which it was launched."""

from statistics import median_low

from inferprof.readers.base import Part
from inferprof.readers.kernels.collectives import is_send_or_receive
from inferprof.readers.kernels.dummies import LEAST_SHARE, dummy_batches
from inferprof.readers.kernels.mark import Marks
from inferprof.readers.kernels.marks import load_marks

_MODEL_WORK = "('matmul', 'moe', 'attention', 'linear_attention', 'communication')"
# vLLM marks a step for no requests when it has only finished ones to forget, or all are in flight.
_IS_EMPTY = """requests = 0
    AND (rank, step) NOT IN (SELECT (rank, step) FROM placed WHERE runs_model AND inside)"""


def by_launch(part: Part, marks: Marks, launch: str) -> str:
    """Write `steps`, and return `work` with `step`, and with `draft` if any step drafts."""
    _place(part, launch)
    if part.framework == "vLLM":
        for change in (_add_dummy_batches, _join_waiting_steps):
            if change(part, marks):
                load_marks(part, marks)
                _place(part, launch)
        if _has_empty_steps(marks):
            part.execute(f"DELETE FROM marks WHERE {_IS_EMPTY}")
    part.write("steps", "SELECT *, false AS inferred FROM marks")
    # What is launched between two ranges finishes the first, if any of it samples or, in a
    # pipeline, hands over.
    in_steps = """SELECT id, rank, step, at_ns FROM placed SEMI JOIN marks USING (rank, step)
        LEFT JOIN (SELECT DISTINCT rank, step, true AS finished FROM placed
            WHERE (samples OR hands_over) AND samples_later AND NOT inside) USING (rank, step)
        WHERE inside OR finished"""
    drafts = [
        {"rank": rank, "from_ns": start_ns, "to_ns": end_ns}
        for rank, steps in marks.items()
        for mark in steps
        for start_ns, end_ns in mark.drafts
    ]
    if not drafts:
        return f"SELECT work.*, step FROM work LEFT JOIN ({in_steps}) USING (id)"
    part.load("drafts", dict.fromkeys(("rank", "from_ns", "to_ns"), "BIGINT"), drafts)
    return f"""SELECT work.*, step, draft FROM work LEFT JOIN (
        SELECT id, step, coalesce(at_ns <= to_ns, false) AS draft FROM ({in_steps}) AS kernel
        ASOF LEFT JOIN drafts ON kernel.rank = drafts.rank AND at_ns >= from_ns) USING (id)"""


def _place(part: Part, launch: str) -> None:
    """Make `placed`: each kernel, with the last range that began before its launch."""
    part.stage(
        "placed",
        f"""SELECT id, marks.rank, step, at_ns, samples_later,
            at_ns <= start_ns + host_ns AS inside, class = 'sampling' AS samples, hands_over,
            class = 'matmul' AS multiplies, class IN {_MODEL_WORK} AS runs_model
        FROM (SELECT id, rank, class, {launch} AS at_ns,
                CASE class WHEN 'communication' THEN {is_send_or_receive("name")} END AS hands_over
            FROM work) AS launches
        ASOF JOIN marks ON launches.rank = marks.rank AND at_ns >= marks.start_ns""",
    )


def _add_dummy_batches(part: Part, marks: Marks) -> bool:
    counts = part.rows(
        """SELECT rank, list(inner_matmuls) FILTER (inner_matmuls > 0),
            list((step, outer_matmuls)) FILTER (outer_matmuls > 1)
        FROM (SELECT rank, step, count_if(inside) AS inner_matmuls,
                count_if(NOT inside) AS outer_matmuls
            FROM placed WHERE multiplies GROUP BY ALL) GROUP BY ALL"""
    )
    found = False
    for rank, inner, outer in counts:
        per_step = int(median_low(inner or [0]))
        after = [step for step, matmuls in outer or () if matmuls >= LEAST_SHARE * per_step > 0]
        if after and (dummies := dummy_batches(part, rank, after, per_step)):
            marks[rank] = sorted([*marks[rank], *dummies], key=lambda mark: mark.start_ns)
            found = True
    return found


def _has_empty_steps(marks: Marks) -> bool:
    return any(mark.batch.requests == 0 for steps in marks.values() for mark in steps)


def _join_waiting_steps(part: Part, marks: Marks) -> bool:
    """An empty step before one that decodes is a wait for a pipeline, and no lack of requests."""
    if not _has_empty_steps(marks):
        return False
    empty = set(part.rows(f"SELECT rank, step FROM marks WHERE {_IS_EMPTY}"))
    before = sum(map(len, marks.values()))
    for rank, steps in marks.items():
        kept, decodes = [], False
        for mark in reversed(steps):
            if (rank, mark.step) not in empty:
                decodes = bool(mark.batch.decode_tokens)
            elif decodes:
                continue
            kept.append(mark)
        marks[rank] = kept[::-1]
    return sum(map(len, marks.values())) < before
