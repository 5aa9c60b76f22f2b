"""Intervals that look idle only because the device's work there was not recorded."""

from typing import Any

import numpy as np

from inferprof.capture.intervals import Coverage
from inferprof.readers.base import Part
from inferprof.text.durations import duration

_BLOCKING_CALL = "Synchronize|MemcpyWithStream|Memcpy(DtoH)?(_v[0-9]+)?$"
_LAUNCH_OR_CAPTURE = "Launch(Cooperative)?Kernel|GraphLaunch|(Begin|End)Capture"
_SHORTEST_SUSPECT_WAIT_NS = 1_000_000
# A host that waits this much of the time for nothing recorded waits for something unrecorded.
_UNEXPLAINED_SHARE = 0.8
# A replay with less than this share of the kernels of its equals was recorded in part.
_WHOLE_REPLAY_SHARE = 0.9


def find_blind_spots(part: Part) -> None:
    _waits_for_nothing(part)
    _launches_without_kernels(part)
    _partial_replays(part)


def _waits_for_nothing(part: Part) -> None:
    waits = f"""FROM api_calls WHERE duration_ns >= {_SHORTEST_SUSPECT_WAIT_NS}
        AND regexp_matches(name, '{_BLOCKING_CALL}')"""
    total_ns = count = 0
    for (rank,) in part.rows(f"SELECT DISTINCT rank FROM ({waits}) SEMI JOIN linked USING (rank)"):
        busy = Coverage(*_intervals(part, f"FROM linked WHERE rank = {rank}"))
        # Outside the device's span nothing is called idle anyway.
        inside = _intervals(part, f"{waits} AND rank = {rank}")
        start_ns, end_ns = np.clip(inside, busy.start_ns[0], busy.end_ns[-1])
        empty_ns = end_ns - start_ns - busy.between(start_ns, end_ns)
        least_ns = np.maximum(_UNEXPLAINED_SHARE * (end_ns - start_ns), _SHORTEST_SUSPECT_WAIT_NS)
        for at in np.flatnonzero(empty_ns >= least_ns):
            spot = {"start_ns": int(start_ns[at]), "end_ns": int(end_ns[at])}
            part.add("blind_spots", rank=rank, cause="cut_from_longer_trace", **spot)
            total_ns, count = total_ns + int(empty_ns[at]), count + 1
    if count:
        message = (
            f"The host waited {duration(total_ns / 1000)} for device work that is not in the "
            "trace, as happens when a step is cut from a longer one. Idle time there is unknown."
        )
        part.warn("cut_from_longer_trace", message, count)


def _intervals(part: Part, source: str) -> tuple[Any, Any]:
    found = part.execute(f"SELECT start_ns, start_ns + duration_ns AS end_ns {source}")
    columns = found.fetchnumpy()
    return columns["start_ns"], columns["end_ns"]


def _launches_without_kernels(part: Part) -> None:
    """Such a launch's work would have run between the work launched before and after it."""
    part.execute(
        f"""
        CREATE TABLE empty_launches AS
        WITH calls AS (
            SELECT rank, thread, name, start_ns, start_ns + duration_ns AS end_ns, correlation
            FROM api_calls WHERE regexp_matches(name, '{_LAUNCH_OR_CAPTURE}')),
        empty AS (FROM calls ANTI JOIN launches USING (rank, correlation)),
        around AS (
            SELECT empty.*, edge.name AS edge, launch.start_ns + launch.duration_ns AS launch_end_ns
            FROM empty
            ASOF LEFT JOIN (FROM calls WHERE contains(name, 'Capture')) AS edge
                ON edge.rank = empty.rank AND empty.start_ns >= edge.start_ns
            ASOF LEFT JOIN launch_calls AS launch ON launch.rank = empty.rank
                AND launch.thread = empty.thread AND empty.start_ns >= launch.start_ns)
        -- A launch runs nothing while a graph is captured, nor does a driver call within a launch.
        SELECT rank, start_ns, contains(name, 'Graph') AS is_graph FROM around
        WHERE NOT contains(name, 'Capture') AND coalesce(NOT contains(edge, 'Begin'), true)
            AND coalesce(launch_end_ns < end_ns, true)"""
    )
    count, graphs = part.rows("SELECT count(*), count_if(is_graph) FROM empty_launches")[0]
    if not count:
        return
    part.write(
        "blind_spots",
        """
        WITH ran AS (
            SELECT rank, launch_ns, min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns
            FROM linked WHERE launch_ns NOT NULL GROUP BY ALL)
        SELECT empty.rank, 'kernels_missing' AS cause,
            greatest(empty.start_ns, before.end_ns) AS start_ns, after.start_ns AS end_ns
        FROM empty_launches AS empty
        ASOF LEFT JOIN ran AS before
            ON before.rank = empty.rank AND empty.start_ns >= before.launch_ns
        ASOF JOIN ran AS after ON after.rank = empty.rank AND empty.start_ns < after.launch_ns
        WHERE after.start_ns > greatest(empty.start_ns, before.end_ns)""",
    )
    message = (
        f"Launches whose kernels were not recorded: {count:,}, of which {graphs:,} graph launches. "
        "Their time is missing from every total, and idle time around them is unknown."
    )
    part.warn("kernels_missing", message, count)


def _partial_replays(part: Part) -> None:
    """Decode steps of one batch size replay the same graphs, and so as many kernels."""
    if not part.value("SELECT true FROM launches WHERE replayed LIMIT 1"):
        return
    part.execute(
        f"""
        CREATE TABLE partial_steps AS
        WITH sized AS (
            SELECT rank, step, count_if(replayed) AS nodes,
                count(DISTINCT launch_ns) FILTER (replayed) AS replays,
                min(start_ns) AS start_ns, max(start_ns + duration_ns) AS end_ns
            FROM ({part.scan("kernels")}) WHERE step NOT NULL GROUP BY ALL)
        SELECT rank, sized.start_ns, 'replays_partial' AS cause,
            greatest(end_ns, lead(sized.start_ns) OVER (PARTITION BY rank ORDER BY step)) AS end_ns
        FROM sized JOIN ({part.scan("steps")}) USING (rank, step)
        QUALIFY phase = 'decode' AND nodes > 0 AND nodes < {_WHOLE_REPLAY_SHARE}
            * max(nodes) OVER (PARTITION BY rank, phase, requests, decode_tokens, replays)"""
    )
    if count := part.value("SELECT count(*) FROM partial_steps"):
        part.write("blind_spots", "FROM partial_steps")
        message = (
            f"Decode steps that replay fewer kernels than others of their size: {count:,}. "
            "The profiler probably dropped some, so their idle time is unknown."
        )
        part.warn("replays_partial", message, count)
