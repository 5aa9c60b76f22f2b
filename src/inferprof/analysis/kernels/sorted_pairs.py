"""A few of millions of compared executions, found by the one column that they are sorted by."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.analysis.kernels.columns import TEXTS, ZERO_WHEN_ABSENT, of_one_side
from inferprof.analysis.kernels.executions import with_column
from inferprof.analysis.kernels.pairing import ABSENT, Pairs, paired, rows_by_id, series_of
from inferprof.analysis.tables.choices import Sort
from inferprof.capture.database import identifier
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Figures
from inferprof.system.resources import usable_cores
from inferprof.views import Views, cached_per_capture

_PAIRS_AT_ONCE = 2**17
"""Their arrays stay in the CPU's cache, and in memory that is already in use."""
_Key = Callable[[Integers], Figures]
"""For rising places of pairs. The least comes first."""


def sorted_pairs(
    views: Views, baseline: Views, executions: str, sort: Sort, count: int, *, of_either: bool
) -> list[dict[str, Any]]:
    """The first, as `new` and `old`: each an `identity` and `start_us`, or None.

    With `of_either`, a pair that lacks the new execution has the old one's value. Ties go by the
    rank, the start and the baseline's start.
    """
    pairs = paired(views, baseline, executions)
    sides = {"new": (views, pairs.new), "old": (baseline, pairs.old)}
    starts = (partial(_starts_us, *side) for side in sides.values())
    with ThreadPoolExecutor(usable_cores()) as pool:
        new, old = _values(pool, (views, baseline), of_one_side(sort.column))
        keys: list[_Key] = [partial(_sort_key, pairs, new, old, sort, of_either), pairs.ranks_of]
        keys += starts

        def first_from(start: int) -> Integers:
            places = np.arange(start, min(start + _PAIRS_AT_ONCE, len(pairs.new)))
            return _first(count, places, keys)

        firsts = list(pool.map(first_from, range(0, len(pairs.new), _PAIRS_AT_ONCE)))
    found = _first(count, np.concatenate(firsts), keys)
    return [
        {name: _execution(capture, int(rows[pair])) for name, (capture, rows) in sides.items()}
        for pair in found[np.lexsort([key(found) for key in reversed(keys)])]
    ]


def _values(pool: ThreadPoolExecutor, captures: Sequence[Views], column: str) -> list[Figures]:
    """Each side's by row, or NaN. A text's is its place among those of both sides."""
    if column not in TEXTS:
        fetch = durations_us if column == "duration_us" else partial(_figures, column)
        return list(pool.map(fetch, captures))
    texts = pa.array(sorted(set().union(*pool.map(partial(_texts, column), captures))), pa.string())
    places = pa.table({"text": texts, "place": np.arange(len(texts))})
    return list(pool.map(partial(_text_places, column, places), captures))


@cached_per_capture
def durations_us(views: Views) -> Figures:
    """By row. Each new filter is first shown in their order."""
    return _figures("duration_us", views)


def _figures(column: str, views: Views) -> Figures:
    absent = 0 if column in ZERO_WHEN_ABSENT else np.nan
    query = f"""SELECT id, coalesce({identifier(column)}::DOUBLE, '{absent}')
        FROM ({with_column(views, column)})"""
    return _by_row(views, views.batches(query), absent)


def _texts(column: str, views: Views) -> set[str]:
    query = f"SELECT DISTINCT {identifier(column)} AS text FROM ({with_column(views, column)})"
    return {row["text"] for row in views.rows(query)} - {None}


def _text_places(column: str, places: pa.Table, views: Views) -> Figures:
    query = f"""SELECT id, place
        FROM ({with_column(views, column)}) JOIN places ON text = {identifier(column)}"""
    return _by_row(views, views.batches(query, places=places), np.nan)


def _by_row(views: Views, batches: Iterable[Sequence[NDArray[Any]]], absent: float) -> Figures:
    figures = np.full_like(series_of(views).starts_us, absent)
    for ids, values in batches:
        figures[rows_by_id(views)[ids]] = values
    return figures


def _sort_key(
    pairs: Pairs, new: Figures, old: Figures, sort: Sort, of_either: bool, places: Integers
) -> Figures:
    new_rows, old_rows = pairs.new[places], pairs.old[places]
    key = old.take(old_rows) if sort.column.startswith("baseline_") else new.take(new_rows)
    if sort.column.startswith("diff_"):
        key -= old.take(old_rows)
    elif of_either:
        key[new_rows == ABSENT] = old[old_rows[new_rows == ABSENT]]
    key = np.abs(key) if sort.by_size else key
    return np.where(np.isnan(key), np.inf, -key if sort.descending else key)


def _starts_us(views: Views, rows: Integers, places: Integers) -> Figures:
    return series_of(views).starts_us[rows[places]]


def _execution(views: Views, row: int) -> dict[str, Any] | None:
    if row == ABSENT:
        return None
    series = series_of(views)
    start_us = float(series.starts_us[row])
    return {"identity": int(series.ids[row]), "start_us": start_us if start_us < np.inf else None}


def _first(count: int, places: Integers, keys: Sequence[_Key]) -> Integers:
    """Those of rising places that sorting would bring to the front. Later keys see only ties."""
    if not keys or len(places) <= count:
        return places[:count]
    figures = keys[0](places)
    if figures.min() == figures.max():
        return _first(count, places, keys[1:])
    edge = np.partition(figures, count - 1)[count - 1]
    before = places[figures < edge]
    tied = _first(count - len(before), places[figures == edge], keys[1:])
    return np.sort(np.append(before, tied))
