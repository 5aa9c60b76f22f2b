"""Parameters that several routes share."""

from typing import Annotated, Literal

from fastapi import Depends, Query, Request

from inferprof.analysis.paging import Paging
from inferprof.capture.store import Capture
from inferprof.web.workspace import Workspace

LARGEST_NUMBER = 2**60
"""Sums of these still fit the store's integers."""

Number = Annotated[int | None, Query(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
Export = Literal["csv", "xlsx"] | None


def _workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


TheWorkspace = Annotated[Workspace, Depends(_workspace)]


def _capture(
    workspace: TheWorkspace,
    chip: str | None = None,
    model: str | None = None,
    tp: Annotated[int | None, Query(ge=1, le=4096)] = None,
) -> Capture:
    return workspace.capture(chip, model, tp)


TheCapture = Annotated[Capture, Depends(_capture)]


def _baseline(workspace: TheWorkspace, capture: TheCapture, alone: bool = False) -> Capture | None:
    return None if alone else workspace.baseline_for(capture)


def _paging(
    page: Annotated[int, Query(ge=1)] = 1, size: Annotated[int, Query(ge=1, le=200)] = 25
) -> Paging:
    return Paging(page, size)


TheBaseline = Annotated[Capture | None, Depends(_baseline)]
ThePaging = Annotated[Paging, Depends(_paging)]
