"""What changed since the baseline."""

from functools import lru_cache

from fastapi import APIRouter, Response

from inferprof.analysis.compare import compare
from inferprof.analysis.notices import notices
from inferprof.errors import InputError
from inferprof.output.compare import summary
from inferprof.web.routes.answers import as_download, as_json
from inferprof.web.routes.parameters import Export, TheWorkspace

router = APIRouter()

_compare = lru_cache(4)(compare)


@router.get("/compare")
def changes(workspace: TheWorkspace, by: str | None = None, export: Export = None) -> Response:
    """No chip or model changes a comparison."""
    if (baseline := workspace.baseline) is None:
        raise InputError("There is no baseline. Start the viewer with --baseline PATH.")
    table = _compare(workspace.capture(), baseline, by)
    if export:
        return as_download(table, "compare", export)
    rows = list(table)
    warnings = [each["message"] for each in notices(baseline) if each["level"] == "warning"]
    return as_json({"summary": summary(rows), "rows": rows, "warnings": warnings})
