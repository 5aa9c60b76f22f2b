"""One step's critical path as marks: when it waits for the host, for a launch or for kernels."""

from typing import Any, NamedTuple

from inferprof.views import Views


class StepPath(NamedTuple):
    kernel_ids: tuple[int, ...]
    marks: list[dict[str, Any]]


def step_path(views: Views, rank: int, step: int) -> StepPath:
    """Stretches of one kind that touch are one mark."""
    from inferprof.analysis.critical_path import path_stretches
    from inferprof.analysis.critical_path.walk import Doing

    names = {
        Doing.KERNEL: "kernels",
        Doing.GAP: "launch",
        Doing.LAUNCH: "launch",
        Doing.HOST: "host",
    }
    kernel_ids: list[int] = []
    marks: list[dict[str, Any]] = []
    last = None
    for own_rank, (doing, kernel_id, from_ns, to_ns) in path_stretches(views, rank, step):
        name = names[doing]
        if doing is Doing.KERNEL:
            kernel_ids.append(kernel_id)
        if last != (own_rank, name, from_ns):
            words = {"track": {"name": "Critical path"}, "name": name, "class": name}
            times = {"start_ns": from_ns - views.capture.origin_ns, "duration_ns": 0}
            marks.append({"rank": own_rank, **words, **times, "zooms": True, "matches": True})
        marks[-1]["duration_ns"] += to_ns - from_ns
        last = own_rank, name, to_ns
    return StepPath(tuple(kernel_ids), marks)
