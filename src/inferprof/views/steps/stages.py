"""Every step, cut into stages and the gaps between them, which add up to the step exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.database import literal
from inferprof.capture.intervals import Integers, parents
from inferprof.capture.step_marks import STEP_RANGE
from inferprof.views import Views, cached_per_capture
from inferprof.views.requests.in_flight import without_requests_ns

NONE = -1
_OWN_NAMES = ("Start", "AllTime", "Idle")
START, TOTAL, IDLE = range(len(_OWN_NAMES))

_ITERATIONS = """
    SELECT *, dense_rank() OVER (ORDER BY leader, step) - 1 AS iteration
    FROM ({steps}) WHERE (leader, step) IN (
        SELECT rank, step FROM ({steps}) WHERE rank = leader AND end_ns NOT NULL)"""
# In a framework's trace, the ranges on the thread that marks the steps are their stages. One that
# holds a step's start belongs to that step, unless it is another mark or holds several.
_RANGES_AS_STAGES = f"""
    WITH ranges AS (
        FROM spans WHERE category = 'range' AND step IS NULL
            AND rank IN (SELECT rank FROM steps EXCEPT SELECT rank FROM spans WHERE step NOT NULL)),
    marking AS (
        SELECT DISTINCT rank, thread FROM ranges JOIN iterations USING (rank, name, start_ns)),
    unmarked AS (
        SELECT *, start_ns + greatest(duration_ns - 1, 0) AS last_ns FROM ranges
        WHERE NOT regexp_matches(name, {literal(STEP_RANGE)})
            AND ((rank, thread) IN (FROM marking) OR rank NOT IN (SELECT rank FROM marking))),
    earlier AS (SELECT rank, step + 1 AS step, start_ns AS earlier_ns FROM iterations)
    SELECT iteration, unmarked.rank, unmarked.name, process, thread, unmarked.start_ns, duration_ns,
        true AS listed
    FROM unmarked ASOF JOIN iterations
        ON unmarked.rank = iterations.rank AND last_ns >= iterations.start_ns
    LEFT JOIN earlier ON (earlier.rank, earlier.step) = (iterations.rank, iterations.step)
    WHERE unmarked.start_ns > coalesce(earlier_ns, iterations.start_ns - 2 * duration_ns - 1)"""
_SPANS = f"""
    SELECT iteration, rank, spans.name, process, thread, spans.start_ns, duration_ns,
        category = 'stage' AS listed
    FROM spans JOIN iterations USING (rank, step) WHERE category IN ('stage', 'range')
    UNION ALL ({_RANGES_AS_STAGES})"""


class Kind(IntEnum):
    STAGE = 0
    GAP = 1
    NESTED = 2
    """Lies within a stage, a gap or another nested span."""
    ENCLOSING = 3
    """Runs on past the stage or gap in which it begins."""
    IDLE = 4
    """The part of the closing gap in which the server had no request."""
    TOTAL = 5


@dataclass(frozen=True)
class Pieces:
    """Columns of equal length: a row per piece of a step."""

    iteration: Integers
    kind: Integers
    name: Integers
    parent: Integers
    """The name of what it begins in; for a gap, of the stage before it; or NONE."""
    source: Integers
    """Where it ran, or NONE."""
    start_ns: Integers
    end_ns: Integers

    def __getitem__(self, rows: NDArray[Any]) -> "Pieces":
        return Pieces(*(getattr(self, each.name)[rows] for each in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Pieces"]) -> "Pieces":
        columns = ([getattr(part, each.name) for part in parts] for each in fields(Pieces))
        return Pieces(*map(np.concatenate, columns))


@dataclass(frozen=True)
class StageTimes:
    """The STAGE and GAP pieces of an iteration add up to its TOTAL piece."""

    iterations: dict[str, NDArray[Any]]
    """`rank` (the first that shares it), `step`, `phase`, `requests` (or NONE), `start_ns`, and
    whether it is `followed` by another step; if not, it ends with its last stage."""
    pieces: Pieces
    names: list[str]
    sources: list[tuple[str, str]]
    """Process and thread."""


@cached_per_capture
def stage_times(views: Views) -> StageTimes:
    """A step whose end was not recorded is left out."""
    return _stage_times(views, "FROM host_steps")


def own_stage_times(views: Views, rank: int) -> StageTimes:
    """One rank's stages, as if it shared its steps with no other."""
    own = f"SELECT * REPLACE (rank AS leader) FROM host_steps WHERE rank = {rank:d}"
    return _stage_times(views, own)


def _stage_times(views: Views, steps: str) -> StageTimes:
    numbered = _ITERATIONS.format(steps=steps)
    found = views.arrays(
        f"""SELECT rank, step, phase, coalesce(requests, {NONE}) AS requests, start_ns, end_ns,
            next_ns NOT NULL AS followed
        FROM ({numbered}) WHERE rank = leader ORDER BY iteration"""
    )
    iterations = {name: np.asarray(column) for name, column in found.items()}
    names = list(_OWN_NAMES)
    spans, sources = _read_spans(views, numbered, names)
    on_top = _outermost(spans)
    stages = spans[on_top]
    totals = _totals(iterations, stages)
    gaps = _gaps(stages, totals, names)
    inner = _nest(spans[~on_top], Pieces.joined([gaps, stages]))
    pieces = Pieces.joined([stages, gaps, inner, _idle(views, gaps), totals])
    return StageTimes(iterations, pieces, names, sources)


def step_stages(views: Views) -> dict[str, NDArray[Any]]:
    times = stage_times(views)
    pieces = times.pieces
    return {
        "rank": times.iterations["rank"][pieces.iteration],
        "step": times.iterations["step"][pieces.iteration],
        "kind": np.array([kind.name.lower() for kind in Kind], object)[pieces.kind],
        "name": np.array(times.names, object)[pieces.name],
        "start_ns": pieces.start_ns,
        "duration_ns": pieces.end_ns - pieces.start_ns,
    }


def _read_spans(
    views: Views, iterations: str, names: list[str]
) -> tuple[Pieces, list[tuple[str, str]]]:
    """In time order within each iteration, the longer first. Adds to `names`."""
    labels = views.rows(
        """SELECT DISTINCT hash(name, process, thread) AS label, name, process, thread
        FROM spans WHERE category IN ('stage', 'range') ORDER BY 1"""
    )
    codes = {name: len(names) + n for n, name in enumerate(sorted({row["name"] for row in labels}))}
    names += codes
    found = views.arrays(
        f"""WITH iterations AS MATERIALIZED ({iterations})
        SELECT iteration, rank, hash(name, process, thread) AS label, start_ns,
            start_ns + duration_ns AS end_ns, listed FROM ({_SPANS})"""
    )
    iteration, rank, label, start_ns, end_ns, listed = map(np.asarray, found.values())
    source = np.searchsorted(np.array([row["label"] for row in labels], np.uint64), label)
    name = np.array([codes[row["name"]] for row in labels], np.int64)[source]
    kind = np.where(listed, Kind.STAGE, Kind.NESTED)
    spans = Pieces(iteration, kind, name, np.full_like(name, NONE), source, start_ns, end_ns)
    spans = spans[_of_slowest_rank(iteration * len(names) + name, rank, spans)]
    spans = spans[np.lexsort((-spans.end_ns, spans.start_ns, spans.iteration))]
    return spans, [(row["process"], row["thread"]) for row in labels]


def _of_slowest_rank(stage: Integers, rank: Integers, spans: Pieces) -> Integers:
    """A step cannot go on until every rank is through a stage, so the last to finish counts.

    Of ranks that finish together, the others were waiting for the last to begin.
    """
    order = np.lexsort((spans.start_ns, spans.end_ns, stage))
    lasts = np.flatnonzero(_is_last(stage[order]))
    slowest = np.repeat(rank[order][lasts], np.diff(lasts, prepend=-1))
    kept: Integers = order[rank[order] == slowest]
    return kept


def _is_last(group: Integers) -> NDArray[np.bool_]:
    return np.diff(group, append=NONE).astype(bool)


def _outermost(spans: Pieces) -> NDArray[np.bool_]:
    stages = np.flatnonzero(spans.kind == Kind.STAGE)
    on_top = np.zeros(len(spans.kind), bool)
    on_top[stages[parents(spans.iteration[stages], spans.end_ns[stages]) == NONE]] = True
    return on_top


def _totals(iterations: dict[str, NDArray[Any]], stages: Pieces) -> Pieces:
    """A step begins with its mark or an earlier stage, and ends where the next one begins."""
    start_ns, end_ns = iterations["start_ns"].copy(), iterations["end_ns"].copy()
    np.minimum.at(start_ns, stages.iteration, stages.start_ns)
    np.maximum.at(end_ns, stages.iteration, stages.end_ns)
    following = np.append(iterations["start_ns"][1:], 0) == iterations["end_ns"]
    next_ns = np.where(following, np.roll(start_ns, -1), iterations["end_ns"])
    end_ns = np.where(iterations["followed"], next_ns, end_ns)
    constants = (np.full_like(start_ns, value) for value in (Kind.TOTAL, TOTAL, NONE, NONE))
    kind, name, parent, source = constants
    return Pieces(np.arange(len(start_ns)), kind, name, parent, source, start_ns, end_ns)


def _gaps(stages: Pieces, totals: Pieces, names: list[str]) -> Pieces:
    """After each stage, and before the first if the step began earlier. Adds to `names`."""
    last = _is_last(stages.iteration)
    first = np.flatnonzero(np.roll(last, 1))
    late = stages[first[stages.start_ns[first] > totals.start_ns[stages.iteration[first]]]]
    before = np.append(stages.name, np.full_like(late.name, START))
    after = np.append(np.where(last, TOTAL, np.roll(stages.name, -1)), late.name)
    until_ns = np.where(last, totals.end_ns[stages.iteration], np.roll(stages.start_ns, -1))
    known = len(names)
    pairs, pair = np.unique(before * known + after, return_inverse=True)
    names += [f"Between-{names[each // known]}-{names[each % known]}" for each in pairs.tolist()]
    return Pieces(
        iteration=np.append(stages.iteration, late.iteration),
        kind=np.full_like(before, Kind.GAP),
        name=known + pair,
        parent=before,
        source=np.append(stages.source, late.source),
        start_ns=np.append(stages.end_ns, totals.start_ns[late.iteration]),
        end_ns=np.append(until_ns, late.start_ns),
    )


def _nest(spans: Pieces, top: Pieces) -> Pieces:
    """Gives each span the piece that it begins in, or the nested span that holds it."""
    top = top[np.isin(top.iteration, spans.iteration) & (top.end_ns > top.start_ns)]
    both = Pieces.joined([top, spans])
    order = np.lexsort((both.start_ns, both.iteration))
    is_top = order < len(top.kind)
    latest = np.maximum.accumulate(np.where(is_top, np.arange(len(order)), 0))
    holder, spans = both[order[latest[~is_top]]], both[order[~is_top]]
    # What begins outside its step's pieces has no place in it.
    placed = (holder.iteration == spans.iteration) & (spans.start_ns < holder.end_ns)
    placed &= is_top[latest[~is_top]]
    holder, spans = holder[placed], spans[placed]
    within = spans.end_ns <= holder.end_ns
    spans.kind[:] = np.where(within, Kind.NESTED, Kind.ENCLOSING)
    spans.parent[:] = holder.name
    nested = np.flatnonzero(within)
    around = parents(spans.iteration[nested], spans.end_ns[nested])
    spans.parent[nested[around != NONE]] = spans.name[nested[around[around != NONE]]]
    return spans


def _idle(views: Views, gaps: Pieces) -> Pieces:
    closing = gaps[np.flatnonzero(_is_last(gaps.iteration) & (gaps.parent != START))]
    length_ns = without_requests_ns(views, closing.start_ns, closing.end_ns)
    idle = closing[length_ns > 0]
    idle.kind[:], idle.parent[:], idle.name[:] = Kind.IDLE, idle.name, IDLE
    idle.end_ns[:] = idle.start_ns + length_ns[length_ns > 0]
    return idle
