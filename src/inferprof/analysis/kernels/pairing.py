"""Pairs millions of executions with a baseline's, many times as fast as SQL's windows."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.analysis.kernels.executions import WORKERS
from inferprof.capture.cache import key_of
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Figures
from inferprof.system.threads import Recent
from inferprof.views import Views, cached_per_capture, per_capture

ABSENT = -1
"""In place of a row. An array by row has one more entry at its end, which this reads."""


class Series(NamedTuple):
    """A capture's executions of each name on each rank. Rows count through them in order of id."""

    keys: NDArray[np.uint64]
    """Rising. The same name on the n-th rank of another capture has the same one."""
    ranks: Integers
    edges: Integers
    """Where each series begins in `rows`."""
    rows: Integers
    """Series after series, each in the order of time."""
    ids: Integers
    starts_us: Figures
    """Infinite where it is not known."""


class Pairs(NamedTuple):
    new: Integers
    old: Integers
    """Each pair's row in the capture and in the baseline, or ABSENT."""
    ends: Integers
    """Of the runs of pairs that have the same rank."""
    ranks: Figures

    def ranks_of(self, places: Integers) -> Figures:
        """`places` must rise."""
        return np.repeat(self.ranks, np.diff(places.searchsorted(self.ends), prepend=0))


@cached_per_capture
def series_of(views: Views) -> Series:
    found = views.arrays(
        f"""SELECT hash(worker, name) AS key, rank, id,
            coalesce((start_ns - origin_ns()) / 1000, 'inf') AS start_us
        FROM kernels LEFT JOIN ({WORKERS}) USING (rank) ORDER BY key, start_ns, id"""
    )
    keys, ids = found["key"], np.sort(found["id"])
    edges = np.flatnonzero(np.diff(keys, prepend=keys[:1] + np.uint64(1)))
    rows = _by_id(ids)[found["id"]]
    starts_us = np.full(len(rows) + 1, np.inf)
    starts_us[rows] = found["start_us"]
    return Series(keys[edges], found["rank"][edges], edges, rows, ids, starts_us)


@per_capture
def rows_by_id(views: Views) -> Integers:
    return _by_id(series_of(views).ids)


def _by_id(ids: Integers) -> Integers:
    """Ids count the host's events too. Zeros that are never written take no memory."""
    rows: NDArray[Any] = np.zeros(ids.max(initial=0) + 1, np.int32)
    rows[ids] = np.arange(len(ids), dtype=np.int32)
    return rows


def paired(views: Views, baseline: Views, executions: str) -> Pairs:
    """The n-th of a series among `executions` is beside the n-th of it in the baseline."""
    key = key_of([executions, *views.identity_for(executions), *baseline.identity_for(executions)])
    return _recent_pairs(views).get(key, partial(_paired, views, baseline, executions))


@per_capture
def _recent_pairs(_: Views) -> Recent[Pairs]:
    """A user sorts the same pairs in one way after another, and most hold under any target."""
    return Recent(2)


def _paired(views: Views, baseline: Views, executions: str) -> Pairs:
    captures = views, baseline
    with ThreadPoolExecutor() as pool:
        rows, own_counts = zip(*pool.map(partial(_selected, executions), captures), strict=True)
        series = [series_of(views) for views in captures]
        keys = np.union1d(*(each.keys for each in series))
        counts, ranks = np.zeros((2, 2, len(keys)), np.int64)
        for side, each in enumerate(series):
            own = keys.searchsorted(each.keys)
            counts[side, own], ranks[side, own] = own_counts[side], each.ranks
        sizes = counts.max(axis=0)
        new, old = pool.map(partial(_padded, sizes), counts, rows)
    # The pairs of a series that lack a new execution have the baseline's rank.
    return Pairs(new, old, _runs(counts[0], sizes).cumsum(), ranks.T.ravel().astype(float))


def _selected(executions: str, views: Views) -> tuple[Integers, Integers]:
    """Their rows by series, and how many each series has."""
    series = series_of(views)
    by_row = np.zeros(len(series.rows), bool)
    for (ids,) in views.batches(f"SELECT id FROM ({executions})"):
        by_row[rows_by_id(views)[ids]] = True
    is_selected = by_row[series.rows]
    return series.rows[is_selected], np.add.reduceat(is_selected, series.edges, dtype=np.int64)


def _padded(sizes: Integers, counts: Integers, rows: Integers) -> Integers:
    is_there = np.repeat(np.tile((True, False), len(sizes)), _runs(counts, sizes))
    padded = np.full(len(is_there), ABSENT, rows.dtype)
    padded[is_there] = rows
    return padded


def _runs(counts: Integers, sizes: Integers) -> Integers:
    """For each series, how many pairs have an execution of one capture, then how many lack it."""
    return np.column_stack((counts, sizes - counts)).ravel()
