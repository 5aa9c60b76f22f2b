"""Works out, once for a large capture, what its slowest pages show when they are opened."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from inferprof.api.explorer import Explorer
from inferprof.errors import InputError
from inferprof.limits.target import Target
from inferprof.web.workspace import Workspace

LEAST_KERNELS = 500_000
"""With fewer, each of those pages is quick enough when it is asked for."""


def keep_opening_views(workspace: Workspace) -> None:
    if workspace.has_capture and workspace.explorer().contents()["kernel_count"] >= LEAST_KERNELS:
        explorer = workspace.explorer()
        explorer.kept(["opened"], partial(_open_all, workspace), workspace.baseline_for(explorer))


def _open_all(workspace: Workspace) -> str:
    """The routes keep their own answers."""
    from inferprof.web.routes import compare, model, operators, overview, predict, requests, steps
    from inferprof.web.routes.paging import Paging

    explorer = workspace.explorer()
    baseline = workspace.baseline_for(explorer)
    sides = [Explorer.of(each) for each in (explorer, baseline) if each]
    views: list[Callable[[], object]] = [
        partial(overview.overview, workspace, explorer),
        *(side.prepare_for_other_targets for side in sides),
        *(side.prepare_for_other_readings for side in sides),
        *(side.store_modules for side in sides),
        *(side.store_limits for side in sides if baseline),
        partial(model.setting, explorer),
        *(
            partial(model.module_table, explorer, beside, by, phase=phase)
            for beside in (baseline, None)
            for phase in explorer.typical_steps() or [None]
            for by in ("module", "layer")
        ),
        *(
            partial(model.notices, explorer, baseline, "modules", phase=phase)
            for phase in explorer.typical_steps() or [None]
            if baseline
        ),
        *(partial(model.notices, explorer, beside, "kernels") for beside in (baseline, None)),
        *(
            partial(operators.call_table, explorer, beside, operators.selectors_of(), Paging())
            for beside in (baseline, None)
        ),
        partial(requests.request_table, workspace, explorer, Paging()),
        partial(requests.load, explorer),
        partial(steps.step_table, explorer, Paging()),
        partial(steps.points, explorer),
        partial(steps.stages, workspace, Target()),
        partial(compare.changes, workspace, explorer),
        partial(predict.replay, workspace, Target()),
    ]
    for view in views:
        with suppress(InputError):  # The page will say what the capture lacks.
            view()
    return ""
