"""Divides groups of kernels at their limit, which sorted durations make quick for any chip."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.views import Views, cached_per_capture
from inferprof.views.kernels.groups import HASHED_GROUPS, beaten

_TIMED = "FROM kernel_durations WHERE kind = 'compute' AND duration_ns NOT NULL"


class SortedDurations(NamedTuple):
    groups: NDArray[np.uint64]
    edges: Integers
    """Where each group's durations begin, and the last one's end."""
    durations_ns: Integers

    def of(self, group: int) -> Integers:
        at = self.groups.searchsorted(np.uint64(group))
        return self.durations_ns[self.edges[at] : self.edges[at + 1]]


@cached_per_capture
def sorted_durations(views: Views) -> SortedDurations:
    sizes = views.arrays(f"SELECT kernel_group, count(*) AS size {_TIMED} GROUP BY 1 ORDER BY 1")
    found = views.arrays(f"SELECT duration_ns {_TIMED} ORDER BY kernel_group, duration_ns")
    edges = np.append(0, sizes["size"].cumsum())
    return SortedDurations(sizes["kernel_group"], edges, found["duration_ns"])


def duration_bands(views: Views) -> list[dict[str, Any]]:
    groups = views.rows(
        f"""SELECT kernel_group, count, limit_us, cached_limit_us,
            limit_note_edges(limit_us, cached_limit_us) AS edges_ns {beaten(HASHED_GROUPS)}"""
    )
    return [
        group | band
        for group in groups
        for band in _bands(
            sorted_durations(views).of(group["kernel_group"]), group["edges_ns"], group["count"]
        )
    ]


def _bands(
    durations_ns: Integers, edges_ns: Sequence[float], count: int
) -> Iterator[dict[str, int]]:
    # A duration right at an edge may belong to either side, so it is a band of its own.
    cuts_ns = [min(round(edge), durations_ns[-1]) + past for edge in edges_ns for past in (0, 1)]
    places = sorted({0, *durations_ns.searchsorted(cuts_ns), len(durations_ns)})
    for start, stop in pairwise(places):
        own = durations_ns[start:stop]
        yield {"count": len(own), "total_ns": own.sum(), "min_ns": own[0], "max_ns": own[-1]}
    if untimed := count - len(durations_ns):
        yield {"count": untimed}
