"""Requests: the waterfall, their load and latencies, and the life of one."""

from fastapi import APIRouter, Response

from inferprof.analysis.load import gauges, histograms
from inferprof.analysis.paging import sorted_table
from inferprof.analysis.requests import requests, require_requests
from inferprof.analysis.serving import serving
from inferprof.analysis.story import story
from inferprof.analysis.waterfall import waterfall
from inferprof.web.routes.answers import as_download, as_json, as_page, page_of
from inferprof.web.routes.parameters import Export, TheCapture, ThePaging, TheWorkspace

router = APIRouter()


@router.get("/requests")
def request_table(
    workspace: TheWorkspace,
    capture: TheCapture,
    paging: ThePaging,
    sort: str | None = None,
    export: Export = None,
) -> Response:
    table = requests(capture, workspace.slo, sort)
    if export:
        return as_download(table, "requests", export)
    page = page_of(table, paging)
    return as_json(page | {"lives": waterfall(capture, [row["id"] for row in page["rows"]])})


@router.get("/load")
def load(capture: TheCapture) -> Response:
    return as_json({each.__name__: capture.once(each) for each in (serving, histograms, gauges)})


@router.get("/request")
def one_request(capture: TheCapture, id: str) -> Response:
    require_requests(capture, id)
    fields = next(row for row in requests(capture) if row["id"] == id)
    return as_json({"fields": fields, "life": waterfall(capture, [id]).get(id)})


@router.get("/story")
def story_table(
    capture: TheCapture, paging: ThePaging, id: str, sort: str | None = None, export: Export = None
) -> Response:
    return as_page(sorted_table(story(capture, id), sort), "request", paging, export)
