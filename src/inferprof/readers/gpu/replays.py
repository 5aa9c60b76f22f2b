"""Which graph each replayed kernel belongs to, and its place there."""

import random

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, distinct, opening, ordered
from inferprof.readers.gpu.activity import DeviceWork
from inferprof.readers.gpu.launches import Launches


def in_order(work: DeviceWork, launches: Launches, rows: Integers) -> tuple[Integers, Integers]:
    """These rows, replay after replay, and the place at which each replay begins."""
    rows = rows[ordered(work.start_ns[rows], work.id[rows])]
    rows = rows[ordered(launches.launch_id[rows])]
    return rows, np.flatnonzero(opening(launches.launch_id[rows]))


def places(work: DeviceWork, launches: Launches) -> dict[str, Integers]:
    """A graph is known by its kernels, in any order: those on different streams may swap places."""
    if not launches.replayed.any():
        return {}
    rows, firsts = in_order(work, launches, np.flatnonzero(launches.replayed))
    kinds, kind = distinct(work.name.codes[rows], work.blocks[rows])
    # Sums of other terms agree once in 2**64 times.
    terms = np.frombuffer(random.Random(0).randbytes(8 * len(kinds)), np.uint64)
    _, graphs = distinct(work.rank[rows[firsts]], np.add.reduceat(terms[kind], firsts))
    sizes = np.diff(firsts, append=len(rows))
    graph, position = np.full((2, len(work)), NULL)
    graph[rows] = np.repeat(graphs, sizes)
    position[rows] = np.arange(len(rows)) - np.repeat(firsts, sizes)
    return {"graph": graph, "graph_position": position}
