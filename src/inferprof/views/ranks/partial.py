"""Calls that recorded ranks share, but maybe also with ranks that are not recorded."""

from inferprof.views import Views, per_capture
from inferprof.views.ranks.rows import CollectiveTimes, collective_times
from inferprof.views.target.layout import least_ranks


def partly_paired(views: Views) -> list[CollectiveTimes]:
    """Those of a larger group or, where its size is not known, of a larger job."""
    return [
        row
        for row in collective_times(views)
        if row["ranks"]
        if (row["ranks"] < row["group_size"] if row["group_size"] else _lacks_ranks(views))
    ]


@per_capture
def _lacks_ranks(views: Views) -> bool:
    servers = views.rows(
        """SELECT count(DISTINCT rank) AS recorded, max(world_size) AS size
        FROM devices GROUP BY instance"""
    )
    least = least_ranks(views) if len(servers) == 1 else 0
    return any(each["recorded"] < (each["size"] or least) for each in servers)
