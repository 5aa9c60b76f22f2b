"""A collective's waiting, told apart from its transfer without comparing the ranks' clocks.

All ranks leave a collective together. The last to enter spends the least time in it, which is the
transfer; whatever more the others spend, they wait.
"""

from inferprof.analysis.findings.run import Row
from inferprof.capture.store import Capture, setup_free

_BY_RANK = """
    WITH numbered AS (
        SELECT rank, duration_ns,
            hash(step, requests, prefill_tokens, process_group, type) AS series,
            row_number() OVER (PARTITION BY rank, device, series ORDER BY kernels.start_ns)
                AS place,
            count(*) OVER (PARTITION BY rank, device, series) AS length
        FROM kernels LEFT JOIN steps USING (rank, step)
        WHERE kind = 'communication' AND kernels.start_ns NOT NULL
            AND NOT regexp_matches(type, '(?i)send|recv|receive')
            AND (step NOT NULL OR NOT EXISTS (FROM kernels WHERE step NOT NULL))),
    -- Only series of equal length can be paired: in a longer one, each place is another call.
    collectives AS (
        SELECT series, length, place, count(DISTINCT rank) AS ranks,
            min(duration_ns) AS transfer_ns, max(duration_ns) - transfer_ns AS late_ns,
            arg_min(rank, duration_ns) AS last_rank
        FROM numbered GROUP BY series, length, place HAVING ranks > 1)
    SELECT rank, count(*) AS collectives, count_if(rank = last_rank) AS came_last,
        max(ranks) AS ranks,
        sum(transfer_ns) / 1000 AS transfer_us, sum(duration_ns - transfer_ns) / 1000 AS waited_us,
        sum(late_ns) / 1000 AS late_us, sum(if(rank = last_rank, late_ns, 0)) / 1000 AS caused_us,
        max(if(rank = last_rank, late_ns, 0)) / 1000 AS worst_us
    FROM numbered JOIN collectives USING (series, length, place) GROUP BY rank ORDER BY rank"""


@setup_free
def collectives_by_rank(capture: Capture) -> list[Row]:
    """Over the collectives that a rank is seen to share with others.

    `late_us` is how long the first rank waited for the last, and `caused_us` the part of that in
    which this rank was the last. `worst_us` is the largest single part of `caused_us`.
    """
    several = capture.value("SELECT count(DISTINCT rank) > 1 FROM devices")
    unrelated = capture.value("SELECT true FROM notices WHERE code = 'rank_clash'")
    return capture.rows(_BY_RANK) if several and not unrelated else []
