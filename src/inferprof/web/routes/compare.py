"""What changed since the baseline."""

from typing import Any

from fastapi import APIRouter, Response

from inferprof.api import Profile
from inferprof.errors import InputError
from inferprof.output.compare import is_telling, summary
from inferprof.web.routes.answers import as_download, as_kept_json
from inferprof.web.routes.parameters import Export, TheExplorer, TheWorkspace

router = APIRouter()


@router.get("/compare")
def changes(
    workspace: TheWorkspace, explorer: TheExplorer, by: str | None = None, export: Export = None
) -> Response:
    if (baseline := workspace.baseline_for(explorer)) is None:
        raise InputError("There is no baseline. Start the viewer with --baseline PATH.")
    if export:
        return as_download(explorer.compare(baseline, by=by), "compare", export)
    return as_kept_json(explorer, ("compare", by), lambda: _told(explorer, baseline, by), baseline)


def _told(profile: Profile, baseline: Profile, by: str | None) -> dict[str, Any]:
    rows = [row | {"telling": is_telling(row)} for row in profile.compare(baseline, by=by)]
    own, baselines = (
        [each["message"] for each in run.notices() if each["level"] == "warning"]
        for run in (profile, baseline)
    )
    return {"summary": summary(rows), "rows": rows, "warnings": baselines, "own_warnings": own}
