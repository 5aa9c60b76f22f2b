"""Joins begin and end events into complete (`X`) ones."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, distinct, ordered, places_of
from inferprof.readers.base import Part
from inferprof.readers.chrome.spool import Spool
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Column, Rows, from_arrow, picked, to_arrow

_EDGES_AT_ONCE = 2**16


@dataclass(frozen=True)
class _Edges(Rows):
    n: Integers
    ph: Labels
    pid: Labels
    tid: Labels
    start_ns: Integers


def join_begins_and_ends(events: Spool, part: Part) -> None:
    if not any(phases.among("B", "E").any() for (phases,) in events.columns("ph")):
        return
    pieces = map(_Edges.of, events.tables("n", "ph", "pid", "tid", "start_ns"))
    edges = _Edges.joined([piece[piece.ph.among("B", "E")] for piece in pieces])
    edges = edges[ordered(edges.n)]
    ends = _ends(edges)
    begins = np.flatnonzero(ends >= 0)
    begin_ns, end_ns = edges.start_ns[begins], edges.start_ns[ends[begins]]
    duration_ns = np.where((begin_ns == NULL) | (end_ns == NULL), NULL, end_ns - begin_ns)
    events.rewrite(partial(_completed, edges.n[begins], duration_ns))
    if unmatched := len(edges) - 2 * len(begins):
        message = f"Begin or end events left out for want of a partner: {unmatched:,}."
        part.warn("events_unmatched", message, unmatched)


def _ends(edges: _Edges) -> Integers:
    """For each begin event the row of its end, and -1 for all others."""
    ends, begins = np.full(len(edges), -1), edges.ph.among("B")
    _, threads = distinct(edges.pid.codes, edges.tid.codes)
    order = ordered(edges.start_ns == NULL, edges.start_ns)
    open_events: dict[int, list[int]] = defaultdict(list)
    for rows in np.split(order, range(_EDGES_AT_ONCE, len(order), _EDGES_AT_ONCE)):
        cells = (rows, threads[rows], begins[rows])
        for row, thread, is_begin in zip(*(each.tolist() for each in cells), strict=True):
            if is_begin:
                open_events[thread].append(row)
            elif stack := open_events[thread]:
                ends[stack.pop()] = row
    return ends


def _completed(begins: Integers, duration_ns: Integers, table: Any) -> Any:
    numbers, phases = from_arrow(table["n"]), from_arrow(table["ph"])
    near = (
        slice(*np.searchsorted(begins, (numbers[0], numbers[-1] + 1))) if len(table) else slice(0)
    )
    pair = places_of(begins[near], numbers)
    changed: dict[str, Column] = {
        "ph": phases.but("X", pair >= 0),
        "duration_ns": np.where(
            pair < 0, from_arrow(table["duration_ns"]), picked(duration_ns[near], pair)
        ),
    }
    for name, column in changed.items():
        table = table.set_column(table.column_names.index(name), name, to_arrow(column))
    return table.filter((pair >= 0) | ~phases.among("B", "E"))
