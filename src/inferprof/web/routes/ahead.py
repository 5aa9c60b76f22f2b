"""Work that a page starts while the user chooses, so that the choice is answered sooner."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from fastapi import APIRouter, Response

from inferprof.api.explorer import Explorer
from inferprof.api.replay import prepare_whatif
from inferprof.web import html_report
from inferprof.web.routes.answers import as_json
from inferprof.web.routes.operators import Selectors
from inferprof.web.routes.parameters import TheBaseline, TheExplorer, TheWorkspace

router = APIRouter()


@router.get("/ready")
def for_another_target(workspace: TheWorkspace, explorer: TheExplorer) -> Response:
    """Loads all that the next report shares with this one."""
    with ThreadPoolExecutor(1) as beside:
        report = beside.submit(explorer.report)
        html_report.overview(workspace.report(explorer))
        import_module("inferprof.views.kernels.costs")  # Cached limits need no planner.
        explorer.prepare_for_other_targets()
    report.result()
    explorer.connect_ahead()
    return as_json({})


@router.get("/model-ready")
def for_another_model() -> Response:
    from huggingface_hub import snapshot_download  # noqa: F401

    return as_json({})


@router.get("/baseline-ready")
def for_a_baseline_under_another_target(baseline: TheBaseline) -> Response:
    if baseline:
        Explorer.of(baseline).prepare_for_other_targets()
        Explorer.of(baseline).connect_ahead()
    return as_json({})


@router.get("/kernels-ready")
def for_kernels_by_module(explorer: TheExplorer, baseline: TheBaseline) -> Response:
    """A model may have moved them to other modules."""
    sides = [Explorer.of(each) for each in (explorer, baseline) if each]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Explorer.store_modules, sides))
    return as_json({})


@router.get("/whatif-ready")
def for_a_change(explorer: TheExplorer) -> Response:
    prepare_whatif(explorer)
    return as_json({})


@router.get("/calls-ready")
def for_another_order(
    explorer: TheExplorer, baseline: TheBaseline, selectors: Selectors
) -> Response:
    """The page that the user reads may have been kept, so that nothing is paired yet."""
    if baseline:
        explorer.prepare_pairs(baseline, **selectors)
    return as_json({})
