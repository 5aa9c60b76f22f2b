"""Pairs millions of executions with a baseline's, many times as fast as SQL's windows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.analysis.kernels.executions import WORKERS
from inferprof.capture.intervals import Integers
from inferprof.views import Views, cached_per_capture, per_target

ABSENT = -1
"""In place of an id. An array by id has one more entry at its end, which this reads."""
Figures = NDArray[np.float64]


class Series(NamedTuple):
    """A capture's executions of each name on each rank, in their order."""

    keys: NDArray[np.uint64]
    """Rising. The same name on the n-th rank of another capture has the same one."""
    ranks: Integers
    edges: Integers
    """Where each series begins in `ids`."""
    ids: Integers
    starts_us: Figures
    """By id; infinite where it is not known."""


class Pairs(NamedTuple):
    new: Integers
    old: Integers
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
        FROM kernels JOIN ({WORKERS}) USING (rank) ORDER BY key, start_ns, id"""
    )
    keys, ids = found["key"], found["id"]
    edges = np.flatnonzero(np.diff(keys, prepend=keys[:1] + np.uint64(1)))
    starts_us = np.full(ids.max(initial=0) + 2, np.inf)
    starts_us[ids] = found["start_us"]
    narrow_ids = ids.astype(np.min_scalar_type(-len(starts_us)))
    return Series(keys[edges], found["rank"][edges], edges, narrow_ids, starts_us)


def paired(views: Views, baseline: Views, executions: str) -> Pairs:
    """The n-th of a series among `executions` is beside the n-th of it in the baseline."""
    return _recent_pairs(views)(baseline, executions)


@per_target
def _recent_pairs(views: Views) -> Callable[[Views, str], Pairs]:
    """A user sorts the same pairs in one way after another."""
    return lru_cache(2)(partial(_paired, views))


def _paired(views: Views, baseline: Views, executions: str) -> Pairs:
    captures = views, baseline
    with ThreadPoolExecutor() as pool:
        ids, own_counts = zip(*pool.map(partial(_selected, executions), captures), strict=True)
        series = [series_of(views) for views in captures]
        keys = np.union1d(*(each.keys for each in series))
        counts, ranks = np.zeros((2, 2, len(keys)), np.int64)
        for side, each in enumerate(series):
            own = keys.searchsorted(each.keys)
            counts[side, own], ranks[side, own] = own_counts[side], each.ranks
        sizes = counts.max(axis=0)
        new, old = pool.map(partial(_padded, sizes), counts, ids)
    # The pairs of a series that lack a new execution have the baseline's rank.
    return Pairs(new, old, _runs(counts[0], sizes).cumsum(), ranks.T.ravel().astype(float))


def _selected(executions: str, views: Views) -> tuple[Integers, Integers]:
    """Their ids by series, and how many each series has."""
    series = series_of(views)
    by_id = np.zeros(len(series.starts_us), bool)
    for (ids,) in views.batches(f"SELECT id FROM ({executions})"):
        by_id[ids] = True
    is_selected = by_id[series.ids]
    return series.ids[is_selected], np.add.reduceat(is_selected, series.edges, dtype=np.int64)


def _padded(sizes: Integers, counts: Integers, ids: Integers) -> Integers:
    is_there = np.repeat(np.tile((True, False), len(sizes)), _runs(counts, sizes))
    padded = np.full(len(is_there), ABSENT, ids.dtype)
    padded[is_there] = ids
    return padded


def _runs(counts: Integers, sizes: Integers) -> Integers:
    """For each series, how many pairs have an execution of one capture, then how many lack it."""
    return np.column_stack((counts, sizes - counts)).ravel()
