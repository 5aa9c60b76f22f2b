"""Steps: their table and chart, their stages, and one of them on every rank."""

from fastapi import APIRouter, Response

from inferprof.analysis.paging import sorted_table
from inferprof.analysis.ranks import ranks
from inferprof.analysis.split import has_stages, split
from inferprof.analysis.step_details import step_details
from inferprof.analysis.step_points import step_points
from inferprof.analysis.steps import steps
from inferprof.web.routes.answers import as_json, as_page
from inferprof.web.routes.parameters import Export, Number, TheCapture, ThePaging

router = APIRouter()


@router.get("/steps")
def step_table(
    capture: TheCapture,
    paging: ThePaging,
    rank: Number = None,
    phase: str | None = None,
    sort: str | None = None,
    export: Export = None,
) -> Response:
    return as_page(sorted_table(steps(capture, rank, phase), sort), "steps", paging, export)


@router.get("/step-points")
def points(
    capture: TheCapture, x: str | None = None, rank: Number = None, phase: str | None = None
) -> Response:
    return as_json(step_points(capture, x, rank, phase))


@router.get("/split")
def stages(capture: TheCapture) -> Response:
    return as_json(list(capture.once(split)) if has_stages(capture) else [])


@router.get("/ranks")
def rank_table(capture: TheCapture) -> Response:
    return as_json(list(ranks(capture)))


@router.get("/step")
def one_step(capture: TheCapture, step: int, rank: Number = None) -> Response:
    return as_json(step_details(capture, step, rank))
