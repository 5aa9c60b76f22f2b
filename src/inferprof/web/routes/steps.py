"""Steps: their table and chart, their stages, and one of them on every rank."""

from dataclasses import replace

from fastapi import APIRouter, Response

from inferprof.table import Table
from inferprof.web.routes.answers import as_download, as_json, as_kept_json, page_of
from inferprof.web.routes.paging import sorted_table
from inferprof.web.routes.parameters import (
    Export,
    Number,
    TheExplorer,
    ThePaging,
    ThePicked,
    TheWorkspace,
)

router = APIRouter()


@router.get("/steps")
def step_table(
    explorer: TheExplorer,
    paging: ThePaging,
    rank: Number = None,
    phase: str | None = None,
    sort: str | None = None,
    export: Export = None,
) -> Response:
    def table() -> Table:
        return sorted_table(explorer.steps(rank=rank, phase=phase), sort)

    if export:
        return as_download(table(), "steps", export)
    question = ("steps", rank, phase, sort, paging)
    return as_kept_json(explorer, question, lambda: page_of(table(), paging))


@router.get("/step-points")
def points(
    explorer: TheExplorer, x: str | None = None, rank: Number = None, phase: str | None = None
) -> Response:
    question = ("step-points", x, rank, phase)
    return as_kept_json(explorer, question, lambda: explorer.step_points(x, rank, phase))


@router.get("/split")
def stages(workspace: TheWorkspace, picked: ThePicked, rank: Number = None) -> Response:
    explorer = workspace.explorer(replace(picked, chip=None))  # No chip changes the host's stages.
    return as_kept_json(explorer, ("split", rank), lambda: explorer.stages(rank))


@router.get("/ranks")
def rank_table(explorer: TheExplorer) -> Response:
    return as_json(list(explorer.ranks()))


@router.get("/step")
def one_step(explorer: TheExplorer, step: int, rank: Number = None) -> Response:
    return as_json(explorer.step_details(step, rank))
