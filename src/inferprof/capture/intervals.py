"""Arithmetic on many time intervals at once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]


class Coverage:
    """The union of intervals."""

    def __init__(self, start_ns: Integers, end_ns: Integers) -> None:
        order = np.argsort(start_ns, kind="stable")
        starts, reach = start_ns[order], np.maximum.accumulate(end_ns[order])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > reach[:-1]
        self.start_ns: Integers = starts[opens]
        self.end_ns: Integers = reach[np.roll(opens, -1)]

    def __or__(self, other: "Coverage") -> "Coverage":
        return Coverage(
            np.concatenate((self.start_ns, other.start_ns)),
            np.concatenate((self.end_ns, other.end_ns)),
        )

    def between(self, start_ns: ArrayLike, end_ns: ArrayLike) -> Integers:
        """How much of each window is covered."""
        return covered_ns(self.start_ns, self.end_ns, start_ns, end_ns)


def covered_ns(
    start_ns: Integers, end_ns: Integers, from_ns: ArrayLike, to_ns: ArrayLike
) -> Integers:
    """How much of each window lies in intervals that are in order and do not overlap."""
    if not len(start_ns):
        return np.zeros_like(from_ns)
    through_ns = end_ns - start_ns
    np.cumsum(through_ns, out=through_ns)
    times_ns = np.stack((from_ns, to_ns))
    last = np.searchsorted(start_ns, times_ns, side="right") - 1
    until_ns = np.where(last < 0, 0, through_ns[last] - np.maximum(end_ns[last] - times_ns, 0))
    between_ns: Integers = until_ns[1] - until_ns[0]
    return between_ns


def parents(thread: NDArray[Any], end_ns: Integers) -> Integers:
    """For each interval, the position of the innermost one of its thread that holds it, or -1.

    The intervals must be sorted by thread, then start, the longer first.
    """
    parent = np.arange(-1, len(thread) - 1)
    firsts = np.flatnonzero(thread[1:] != thread[:-1]) + 1
    # What ends after all that began before it is held by nothing, and needs no search.
    reach_ns = np.concatenate([np.maximum.accumulate(each) for each in np.split(end_ns, firsts)])
    parent[1:][end_ns[1:] > reach_ns[:-1]] = -1
    parent[firsts] = -1
    searching = np.flatnonzero(parent >= 0)
    while len(searching):
        # What ends too early to hold an interval passes it on to its own candidate.
        searching = searching[end_ns[parent[searching]] < end_ns[searching]]
        parent[searching] = parent[parent[searching]]
        searching = searching[parent[searching] >= 0]
    return parent
