"""Requests: the waterfall, their load and latencies, and one of them in detail."""

from typing import Any

from fastapi import APIRouter, Response

from inferprof.web.routes.answers import as_download, as_json, as_kept_json, as_page, page_of
from inferprof.web.routes.paging import sorted_table
from inferprof.web.routes.parameters import Export, TheExplorer, ThePaging, TheWorkspace

router = APIRouter()


@router.get("/requests")
def request_table(
    workspace: TheWorkspace,
    explorer: TheExplorer,
    paging: ThePaging,
    sort: str | None = None,
    export: Export = None,
) -> Response:
    table = explorer.requests(slo=workspace.slo, sort=sort)
    if export:
        return as_download(table, "requests", export)

    def with_bars() -> dict[str, Any]:
        page = page_of(table, paging)
        return page | {"lives": explorer.waterfall([row["id"] for row in page["rows"]])}

    return as_kept_json(explorer, ("requests", workspace.slo, sort, paging), with_bars)


@router.get("/load")
def load(explorer: TheExplorer) -> Response:
    return as_kept_json(explorer, ["load"], explorer.load)


@router.get("/request")
def one_request(explorer: TheExplorer, id: str) -> Response:
    fields = explorer.request_fields(id)
    return as_json({"fields": fields, "life": explorer.waterfall([id]).get(id)})


@router.get("/story")
def activity_table(
    explorer: TheExplorer,
    paging: ThePaging,
    id: str,
    sort: str | None = None,
    export: Export = None,
) -> Response:
    return as_page(sorted_table(explorer.request(id), sort), "request", paging, export)
