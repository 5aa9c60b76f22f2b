"""Operators: in groups, one by one, and as charts."""

from functools import lru_cache, partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from inferprof.api import Profile
from inferprof.api.explorer import Explorer
from inferprof.table import Table
from inferprof.web.routes.answers import as_download, as_json, as_kept_json, page_of
from inferprof.web.routes.parameters import Export, Number, TheBaseline, TheExplorer, ThePaging

router = APIRouter()


def selectors_of(
    kind: str = "compute",
    rank: Number = None,
    step: Number = None,
    phase: str | None = None,
    filter: Annotated[list[str] | None, Query(max_length=20)] = None,
    sort: str | None = None,
) -> dict[str, Any]:
    filters = tuple(filter or ())
    where = {"kind": kind, "rank": rank, "step": step, "phase": phase}
    return where | {"filters": filters, "sort": sort}


Selectors = Annotated[dict[str, Any], Depends(selectors_of)]


@lru_cache(4)
def _groups(profile: Profile, by: str, baseline: Profile | None, **selectors: Any) -> Table:
    """Kept, so that turning a page does not group the kernels again."""
    table = profile.ops(by, baseline=baseline, **selectors)
    return Table.from_dicts(table, table.columns)


@router.get("/ops")
def group_table(
    explorer: TheExplorer,
    baseline: TheBaseline,
    selectors: Selectors,
    paging: ThePaging,
    by: str = "type",
    export: Export = None,
) -> Response:
    table = _groups(explorer, by, baseline, **selectors)
    if export:
        return as_download(table, f"ops-by-{by}", export)
    sums = {name: sum(row[name] or 0 for row in table) for name in ("count", "total_us", "share")}
    devices = _devices(explorer, selectors)
    return as_json(page_of(table, paging) | {"sums": sums, "devices": devices})


@router.get("/calls")
def call_table(
    explorer: TheExplorer,
    baseline: TheBaseline,
    selectors: Selectors,
    paging: ThePaging,
    export: Export = None,
) -> Response:
    if export:
        return as_download(explorer.calls(baseline=baseline, **selectors), "calls", export)

    def page() -> dict[str, Any]:
        total = explorer.count_calls(baseline, **selectors)
        return paging.of(total, partial(explorer.some_calls, baseline=baseline, **selectors))

    return as_kept_json(explorer, ("calls", selectors, paging), page, baseline)


@router.get("/operator-charts")
def charts(explorer: TheExplorer, selectors: Selectors) -> Response:
    found = explorer.operator_charts(**selectors)
    return as_json(found | {"devices": _devices(explorer, selectors)})


def _devices(explorer: Explorer, selectors: dict[str, Any]) -> int:
    return explorer.devices_with_kernels() if selectors["rank"] is None else 1
