"""Intervals that look idle only because the device's work there was not recorded."""

import numpy as np

from inferprof.capture.intervals import Coverage
from inferprof.capture.lookups import NULL, Flags, groups, latest, opening, ordered
from inferprof.readers.base import Part
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import picked
from inferprof.readers.columns.storing import write_columns
from inferprof.readers.gpu.activity import Calls, DeviceWork
from inferprof.readers.gpu.launches import Launches
from inferprof.readers.kernels.spans import threads_of
from inferprof.text.durations import duration

_BLOCKING_CALL = "Synchronize|MemcpyWithStream|Memcpy(DtoH)?(_v[0-9]+)?$"
_LAUNCH = "Launch(Cooperative)?Kernel|GraphLaunch"
_SHORTEST_SUSPECT_WAIT_NS = 1_000_000
# A host that waits this much of the time for nothing recorded waits for something unrecorded.
_UNEXPLAINED_SHARE = 0.8
# A replay with less than this share of the kernels of its equals was recorded in part.
_WHOLE_REPLAY_SHARE = 0.9


def find_blind_spots(
    part: Part, calls: Calls, is_launch: Flags, work: DeviceWork, launches: Launches
) -> None:
    """`kernels` and `steps` must be written already."""
    _waits_for_nothing(part, calls, work)
    if len(empty := _launches_without_kernels(calls, is_launch)):
        _write_missing_kernels(part, empty, work, launches)
    if launches.replayed.any():
        _partial_replays(part)


def _waits_for_nothing(part: Part, calls: Calls, work: DeviceWork) -> None:
    waits = calls[calls.duration_ns >= _SHORTEST_SUSPECT_WAIT_NS]
    total_ns = count = 0
    for rank, own in groups((waits := waits[waits.name.match(_BLOCKING_CALL)]).rank):
        if not (ran := work.rank == rank).any():
            continue
        busy = Coverage(work.start_ns[ran], work.end_ns[ran])
        # Outside the device's span nothing is called idle anyway.
        inside = (waits.start_ns[own], waits.end_ns[own])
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
            "trace, as happens when a step is cut from a longer one, or when another process "
            "shares the device. Idle time there is unknown."
        )
        part.warn("cut_from_longer_trace", message, count)


def _launches_without_kernels(calls: Calls, is_launch: Flags) -> Calls:
    launches_nothing = ~is_launch & calls.name.match(_LAUNCH) & ~calls.name.match("Capture")
    if not len(empty := calls[launches_nothing]):
        return empty
    # A launch runs nothing while a graph is captured, nor does a driver call within a launch.
    edges, launches = calls[calls.name.match("(Begin|End)Capture")], calls[is_launch]
    edge = latest((edges.rank, edges.start_ns), (empty.rank, empty.start_ns))
    # Whole microseconds make launches begin together. Of those, `latest` takes the last.
    launches = launches[ordered(launches.start_ns, launches.duration_ns)]
    of_launches, of_empty = threads_of(launches, empty)
    around = latest((of_launches, launches.start_ns), (of_empty, empty.start_ns))
    is_captured = picked(edges.name.match("Begin"), edge)
    return empty[~is_captured & (picked(launches.end_ns, around) < empty.end_ns)]


def _write_missing_kernels(part: Part, empty: Calls, work: DeviceWork, launches: Launches) -> None:
    """Such a launch's work would have run between the work launched before and after it."""
    rows = np.flatnonzero(launches.launch_ns != NULL)
    rows = rows[ordered(work.rank[rows], launches.launch_ns[rows])]
    firsts = np.flatnonzero(opening(work.rank[rows], launches.launch_ns[rows]))
    ranks, launch_ns = work.rank[rows[firsts]], launches.launch_ns[rows[firsts]]
    before = latest((ranks, launch_ns), (empty.rank, empty.start_ns))
    after = latest((ranks, -launch_ns), (empty.rank, -empty.start_ns - 1))
    ended_ns = picked(np.maximum.reduceat(work.end_ns[rows], firsts), before)
    start_ns = np.maximum(empty.start_ns, ended_ns)
    end_ns = picked(np.minimum.reduceat(work.start_ns[rows], firsts), after)
    spots = np.flatnonzero(end_ns > start_ns)
    cause = Labels.coded(np.zeros_like(spots), ["kernels_missing"])
    cells = {"rank": empty.rank[spots], "start_ns": start_ns[spots], "end_ns": end_ns[spots]}
    write_columns(part, "blind_spots", {**cells, "cause": cause})
    count, graphs = len(empty), empty.name.match("Graph").sum()
    message = (
        f"Launches whose kernels were not recorded: {count:,}, of which {graphs:,} graph launches. "
        "Their time is missing from every total, and idle time around them is unknown."
    )
    part.warn("kernels_missing", message, count)


def _partial_replays(part: Part) -> None:
    """Decode steps of one batch size replay the same graphs, and so as many kernels."""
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
