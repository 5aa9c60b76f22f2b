"""What every page needs to know of the capture, and the report."""

from fastapi import APIRouter, Response

from inferprof.web import html_report
from inferprof.web.routes.answers import as_json
from inferprof.web.routes.parameters import TheCapture, TheWorkspace
from inferprof.web.workspace import chip_names

router = APIRouter()


@router.get("/capture")
def contents(workspace: TheWorkspace) -> Response:
    held = workspace.capture().rows(
        """SELECT EXISTS (FROM requests) AS requests, EXISTS (FROM steps) AS steps,
            EXISTS (FROM kernels) AS kernels,
            EXISTS (FROM devices WHERE platform = 'ascend') AS units,
            (SELECT coalesce(list(DISTINCT rank), []).list_sort() FROM devices) AS ranks,
            (SELECT coalesce(list(DISTINCT phase), []).list_sort() FROM steps) AS phases"""
    )[0]
    return as_json(
        {
            "title": workspace.title,
            "baseline": workspace.baseline is not None,
            "chips": chip_names(),
            **held,
        }
    )


@router.get("/overview")
def overview(workspace: TheWorkspace, capture: TheCapture) -> Response:
    found = workspace.report(capture)
    return as_json(
        {
            "html": html_report.overview(found),
            "limit_chips": found["capture"]["limit_chips"],
            "model": capture.setup.model or capture.metadata.get("model"),
            "codes": [notice["code"] for notice in found["notices"]],
        }
    )


@router.get("/report.html")
def report_page(workspace: TheWorkspace, capture: TheCapture) -> Response:
    page = html_report.page(workspace.title, capture, workspace.report(capture))
    headers = {"Content-Disposition": 'attachment; filename="report.html"'}
    return Response(page, headers=headers, media_type="text/html")
