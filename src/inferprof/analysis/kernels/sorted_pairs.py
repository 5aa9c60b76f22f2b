"""A few of millions of compared executions, found by the one column that they are sorted by."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inferprof.analysis.kernels.columns import TEXTS, ZERO_WHEN_ABSENT, of_one_side
from inferprof.analysis.kernels.executions import with_column
from inferprof.analysis.kernels.pairing import ABSENT, Figures, Pairs, paired, rows_by_id, series_of
from inferprof.analysis.tables.choices import Sort
from inferprof.capture.database import identifier
from inferprof.capture.intervals import Integers
from inferprof.system.threads import keeping_recent
from inferprof.views import Views, per_target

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
    new, old = _values((views, baseline), pairs, of_one_side(sort.column))
    if of_either:
        np.copyto(new, old, where=pairs.new == ABSENT)
    starts = (partial(_starts_us, *side) for side in sides.values())
    keys: list[_Key] = [_sort_key(new, old, sort).take, pairs.ranks_of, *starts]
    found = np.sort(_first(count, np.arange(len(new)), keys))
    return [
        {name: _execution(capture, int(rows[pair])) for name, (capture, rows) in sides.items()}
        for pair in found[np.lexsort([key(found) for key in reversed(keys)])]
    ]


def _values(captures: Sequence[Views], pairs: Pairs, column: str) -> list[Figures]:
    """Each side's for every pair, or NaN. A text's is its place among those of both sides."""
    with ThreadPoolExecutor() as pool:
        if column in TEXTS:
            by_row = _text_places(captures, list(pool.map(partial(_ids_by_text, column), captures)))
        else:
            by_row = list(pool.map(lambda views: recent_figures(views)(column), captures))
        return list(pool.map(np.take, by_row, (pairs.new, pairs.old)))


@per_target
def recent_figures(views: Views) -> Callable[[str], Figures]:
    """A column by row. A user tries one filter after another in the same order."""
    return keeping_recent(2, partial(_figures, views))


def _figures(views: Views, column: str) -> Figures:
    absent = 0 if column in ZERO_WHEN_ABSENT else np.nan
    figures = np.full_like(series_of(views).starts_us, absent)
    for ids, values in views.batches(
        f"""SELECT id, coalesce({identifier(column)}::DOUBLE, '{absent}')
        FROM ({with_column(views, column)})"""
    ):
        figures[rows_by_id(views)[ids]] = values
    return figures


def _ids_by_text(column: str, views: Views) -> pa.Table:
    query = f"""SELECT {identifier(column)} AS text, list(id) AS ids
        FROM ({with_column(views, column)}) WHERE text NOT NULL GROUP BY text"""
    with views.cursor(query) as cursor:
        return cursor.sql(query).to_arrow_table()


def _text_places(captures: Sequence[Views], sides: Sequence[pa.Table]) -> list[Figures]:
    texts = pa.concat_tables(sides)["text"].unique().sort()
    found = [np.full_like(series_of(views).starts_us, np.nan) for views in captures]
    for views, places, side in zip(captures, found, sides, strict=True):
        own, counts = pc.index_in(side["text"], texts), pc.list_value_length(side["ids"])
        rows = rows_by_id(views)[pc.list_flatten(side["ids"]).to_numpy()]
        places[rows] = np.repeat(own.to_numpy(), counts)
    return found


def _sort_key(new: Figures, old: Figures, sort: Sort) -> Figures:
    """It takes the place of one of the two."""
    key = old if sort.column.startswith("baseline_") else new
    if sort.column.startswith("diff_"):
        key -= old
    if sort.by_size:
        np.abs(key, out=key)
    if sort.descending:
        np.negative(key, out=key)
    key[np.isnan(key)] = np.inf
    return key


def _starts_us(views: Views, rows: Integers, places: Integers) -> Figures:
    return series_of(views).starts_us[rows[places]]


def _execution(views: Views, row: int) -> dict[str, Any] | None:
    if row == ABSENT:
        return None
    series = series_of(views)
    start_us = float(series.starts_us[row])
    return {"identity": int(series.ids[row]), "start_us": start_us if start_us < np.inf else None}


def _first(count: int, places: Integers, keys: Sequence[_Key]) -> Integers:
    """The places that sorting would bring to the front, in any order. Later keys see only ties."""
    if not keys or len(places) <= count:
        return places[:count]
    figures = keys[0](places)
    if figures.min() == figures.max():
        return _first(count, places, keys[1:])
    edge = np.partition(figures, count - 1)[count - 1]
    before = places[figures < edge]
    return np.append(before, _first(count - len(before), places[figures == edge], keys[1:]))
