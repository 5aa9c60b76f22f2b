"""The model within a step: its modules, and those layer by layer."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from inferprof.api.commands import table_notices
from inferprof.output.modules import with_step_figures
from inferprof.web.routes.answers import as_download, as_json, as_kept_json
from inferprof.web.routes.parameters import LARGEST_NUMBER, Export, Number, TheBaseline, TheExplorer

router = APIRouter()

_Index = Annotated[int, Query(ge=0, le=LARGEST_NUMBER)]


@router.get("/modules")
def module_table(
    explorer: TheExplorer,
    baseline: TheBaseline,
    by: str = "module",
    rank: Number = None,
    step: Number = None,
    phase: str | None = None,
    export: Export = None,
) -> Response:
    table = partial(explorer.modules, by, baseline=baseline, rank=rank, step=step, phase=phase)
    if export:
        return as_download(table(), f"modules-by-{by}", export)
    question = ("modules", by, rank, step, phase)
    return as_kept_json(explorer, question, lambda: list(map(with_step_figures, table())), baseline)


@router.get("/model")
def setting(explorer: TheExplorer) -> Response:
    """What the page may choose from, and what its limits assume."""
    return as_kept_json(
        explorer,
        ["model"],
        lambda: {
            "examples": explorer.typical_steps(),
            "notices": list(explorer.limit_notices("modules")),
        },
    )


@router.get("/table-notices")
def notices(
    explorer: TheExplorer,
    baseline: TheBaseline,
    about: Literal["kernels", "modules"],
    rank: Number = None,
    step: Number = None,
    phase: str | None = None,
) -> Response:
    found = partial(table_notices, explorer, baseline, about, rank=rank, step=step, phase=phase)
    question = ("table notices", about, rank, step, phase)
    return as_kept_json(explorer, question, lambda: list(found()), baseline)


@router.get("/layer")
def layer_extent(explorer: TheExplorer, rank: _Index, step: _Index, layer: _Index) -> Response:
    return as_json(explorer.layer_extent_ns(rank, step, layer))
