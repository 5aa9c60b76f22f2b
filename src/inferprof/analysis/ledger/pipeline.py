"""When a pipeline's stage has nothing to do because its only batch is in another stage."""

import numpy as np

from inferprof.capture.intervals import Coverage
from inferprof.views import Views, per_capture

# A stage may prepare its inputs while the one before it still works.
_MOST_OVERLAP = 0.05


def turns_of_other_stages(views: Views, rank: int) -> Coverage:
    """Empty if stages work at once: an idle one may then have a batch that its host is late with.

    Clocks that disagree also make stages seem to work at once.
    """
    if others := _other_stages(views).get(rank):
        working = "coalesce(operation, '') NOT IN ('send_recv', 'broadcast')"
        turns = _covered(views, f"rank IN ({', '.join(map(str, others))}) AND {working}")
        own = _covered(views, f"rank = {rank} AND kind = 'compute'")
        at_once_ns = turns.between(own.start_ns, own.end_ns).sum()
        if at_once_ns <= _MOST_OVERLAP * (own.end_ns - own.start_ns).sum():
            return turns
    return Coverage(*np.zeros((2, 0), np.int64))


@per_capture
def _other_stages(views: Views) -> dict[int, list[int]]:
    """For each rank, those that have its place in the other stages."""
    if not views.value("SELECT count(DISTINCT stage) > 1 FROM devices"):
        return {}
    found = views.rows(
        """WITH places AS (
            SELECT *, row_number() OVER (PARTITION BY server, stage ORDER BY rank) AS place
            FROM (SELECT DISTINCT rank, stage, hash(instance, dp_rank) AS server FROM devices))
        SELECT own.rank, list(other.rank) AS others
        FROM places AS own JOIN places AS other USING (server, place)
        WHERE own.stage != other.stage GROUP BY own.rank"""
    )
    return {row["rank"]: row["others"] for row in found}


def _covered(views: Views, where: str) -> Coverage:
    times = "start_ns, start_ns + duration_ns AS end_ns"
    return Coverage(
        **views.arrays(f"SELECT {times} FROM kernels WHERE {where} AND end_ns NOT NULL")
    )
