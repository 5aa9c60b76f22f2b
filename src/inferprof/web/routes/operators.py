"""Operators: in groups, one by one, and as charts."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from inferprof.analysis.executions import require_rows
from inferprof.analysis.operator_charts import operator_charts
from inferprof.analysis.operators import calls, count_calls, ops
from inferprof.analysis.selection import Filter, Selection, View
from inferprof.capture.store import Capture
from inferprof.table import Table
from inferprof.web.routes.answers import as_download, as_json, as_page
from inferprof.web.routes.parameters import Export, Number, TheBaseline, TheCapture, ThePaging

router = APIRouter()


def _view(
    kind: str = "compute",
    rank: Number = None,
    step: Number = None,
    phase: str | None = None,
    filter: Annotated[list[str] | None, Query(max_length=20)] = None,
    sort: str | None = None,
) -> View:
    return View(Selection(kind, rank, step, phase), tuple(map(Filter.parse, filter or ())), sort)


_TheView = Annotated[View, Depends(_view)]


@lru_cache(4)
def _groups(capture: Capture, by: str, view: View, baseline: Capture | None) -> Table:
    """Kept, so that turning a page does not group the kernels again."""
    table = ops(capture, by, view, baseline)
    return Table.from_dicts(table, table.columns)


@router.get("/ops")
def group_table(
    capture: TheCapture,
    baseline: TheBaseline,
    view: _TheView,
    paging: ThePaging,
    by: str = "type",
    export: Export = None,
) -> Response:
    return as_page(_groups(capture, by, view, baseline), f"ops-by-{by}", paging, export)


@router.get("/calls")
def call_table(
    capture: TheCapture,
    baseline: TheBaseline,
    view: _TheView,
    paging: ThePaging,
    export: Export = None,
) -> Response:
    if export:
        return as_download(calls(capture, view, baseline), "calls", export)
    table = calls(capture, replace(view, top=paging.end), baseline)
    return as_json(paging.of(table, count_calls(capture, view, baseline)))


@router.get("/operator-charts")
def charts(capture: TheCapture, view: _TheView) -> Response:
    require_rows(capture, None, view)
    return as_json(operator_charts(capture, view))
