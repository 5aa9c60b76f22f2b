"""What every page needs to know of the capture, and the report."""

from fastapi import APIRouter, Response

from inferprof.web import html_report
from inferprof.web.routes.answers import as_json
from inferprof.web.routes.parameters import TheExplorer, TheWorkspace
from inferprof.web.workspace import chip_names

router = APIRouter()


@router.get("/capture")
def contents(workspace: TheWorkspace) -> Response:
    held = workspace.explorer().contents() if workspace.has_capture else {}
    return as_json(
        {
            "title": workspace.title,
            "open": workspace.has_capture,
            "live": workspace.live is not None,
            "baseline": workspace.baseline is not None,
            "chips": chip_names(),
            **held,
        }
    )


@router.get("/overview")
def overview(workspace: TheWorkspace, explorer: TheExplorer) -> Response:
    found = workspace.report(explorer)
    if explorer.target != workspace.explorer().target:
        explorer.connect_ahead()  # Who has picked one chip is likely to try another.
    return as_json(
        {
            # Compiling the templates takes longer than all else on a later start.
            "html": explorer.kept(["overview", found], lambda: html_report.overview(found)),
            "limit_chips": found["capture"]["limit_chips"],
            "model": explorer.model_name,
            "layout": found["layout"],
            "findings": found["findings"],
            "ledger": found["ledger"],
            "request_ledger": found["request_ledger"],
            "codes": [notice["code"] for notice in found["notices"]],
        }
    )


@router.get("/report.html")
def report_page(workspace: TheWorkspace, explorer: TheExplorer) -> Response:
    page = html_report.page(workspace.title, explorer, workspace.report(explorer))
    headers = {"Content-Disposition": 'attachment; filename="report.html"'}
    return Response(page, headers=headers, media_type="text/html")
