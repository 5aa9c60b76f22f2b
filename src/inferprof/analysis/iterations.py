"""Steps as the host sees them: from one's start to the next's, on all ranks that share it."""

import numpy as np

from inferprof.capture.intervals import Coverage, Integers
from inferprof.capture.store import Capture, setup_free

HOST_STEPS = """
    WITH timed AS (
        SELECT *, CASE WHEN lead(step) OVER by_time = step + 1
            THEN lead(start_ns) OVER by_time END AS following_ns
        FROM steps WHERE start_ns NOT NULL WINDOW by_time AS (PARTITION BY rank ORDER BY start_ns)),
    bounded AS (
        SELECT timed.*, CASE WHEN pauses.start_ns < following_ns THEN NULL ELSE following_ns END
                AS next_ns,
            coalesce(next_ns, timed.start_ns + host_ns) AS end_ns
        FROM timed ASOF LEFT JOIN (FROM blind_spots WHERE cause = 'paused') AS pauses
            ON timed.rank = pauses.rank AND timed.start_ns <= pauses.start_ns)
    SELECT rank, step, phase, requests, name, start_ns, host_ns, next_ns, end_ns,
        -- Where no scheduler is named, ranks share a step if they run its batch at the same time.
        CASE WHEN start_ns <= first(end_ns) OVER alike AND end_ns >= first(start_ns) OVER alike
            THEN first(rank) OVER alike ELSE rank END AS leader
    FROM bounded
    WINDOW alike AS (PARTITION BY scheduler, step, name, requests, prefill_tokens ORDER BY rank)"""
"""A query with a row per rank and marked step.

`end_ns` is the next step's start, or else the step's own end, or null if neither was recorded.
`leader` is the first of the ranks that share the step, under which `step_requests` lists it.
"""


def idle_ns(capture: Capture, start_ns: Integers, end_ns: Integers) -> Integers:
    """How much of each window the server had no request; 0 where requests are not recorded."""
    lives = capture.once(_lives)
    if not len(lives.start_ns):
        return np.zeros_like(start_ns)
    end_ns = np.maximum(start_ns, end_ns)
    return end_ns - start_ns - lives.between(start_ns, end_ns)


@setup_free
def _lives(capture: Capture) -> Coverage:
    """A request whose arrival or end is not recorded lives from its first step, or to its last."""
    found = capture.arrays(
        f"""
        WITH open AS (
            SELECT request AS id, min(start_ns) AS first_ns, max(end_ns) AS last_ns
            FROM step_requests JOIN ({HOST_STEPS}) USING (rank, step)
            WHERE request IN (SELECT id FROM requests WHERE arrival_ns IS NULL OR end_ns IS NULL)
            GROUP BY ALL)
        SELECT coalesce(arrival_ns, first_ns) AS from_ns, coalesce(end_ns, last_ns) AS to_ns
        FROM requests LEFT JOIN open USING (id)
        WHERE from_ns < to_ns AND id IN (SELECT request FROM step_requests)"""
    )
    return Coverage(np.asarray(found["from_ns"]), np.asarray(found["to_ns"]))


def host_durations_ns(capture: Capture) -> dict[tuple[int, int], int]:
    """By rank and step: the time until the next step, less any in which there was no request."""
    found = capture.arrays(
        f"""SELECT rank, step, start_ns, end_ns, coalesce(start_ns + host_ns, start_ns) AS done_ns
        FROM ({HOST_STEPS}) WHERE end_ns NOT NULL"""
    )
    rank, step, start_ns, end_ns, done_ns = map(np.asarray, found.values())
    lengths = end_ns - start_ns - idle_ns(capture, done_ns, end_ns)
    return dict(zip(zip(rank.tolist(), step.tolist(), strict=True), lengths.tolist(), strict=True))
