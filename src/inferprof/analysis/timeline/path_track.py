"""One step's critical path as marks: when it waits for the host, for a launch or for kernels."""

from functools import cache, partial
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from inferprof.views import Views

if TYPE_CHECKING:
    from inferprof.capture.intervals import Coverage


class StepPath(NamedTuple):
    kernel_ids: tuple[int, ...]
    marks: list[dict[str, Any]]


def step_path(views: Views, rank: int, step: int) -> StepPath:
    """Stretches of one kind that touch are one mark."""
    from inferprof.analysis.critical_path import path_stretches
    from inferprof.analysis.critical_path.walk import Doing
    from inferprof.views.steps.busy_time import blind_spots

    names, blind = {Doing.KERNEL: "kernels", Doing.HOST: "host"}, cache(partial(blind_spots, views))
    kernel_ids: list[int] = []
    marks: list[dict[str, Any]] = []
    last = None
    for own_rank, (doing, kernel_id, began_ns, ended_ns) in path_stretches(views, rank, step):
        if doing is Doing.KERNEL:
            kernel_ids.append(kernel_id)
        if doing in names:
            pieces = [(names[doing], began_ns, ended_ns)]
        else:
            pieces = _waits(blind(own_rank), began_ns, ended_ns)
        for name, from_ns, to_ns in pieces:
            if last != (own_rank, name, from_ns):
                words = {"track": {"name": "Critical path"}, "name": name, "class": name}
                times = {"start_ns": from_ns - views.capture.origin_ns, "duration_ns": 0}
                marks.append({"rank": own_rank, **words, **times, "zooms": True, "matches": True})
            marks[-1]["duration_ns"] += to_ns - from_ns
            last = own_rank, name, to_ns
    return StepPath(tuple(kernel_ids), marks)


def _waits(blind: "Coverage", from_ns: int, to_ns: int) -> list[tuple[str, int, int]]:
    """Between two kernels, a path waits for a launch, unless work may be missing there."""
    near = slice(blind.end_ns.searchsorted(from_ns), blind.start_ns.searchsorted(to_ns))
    spots = zip(blind.start_ns[near].tolist(), blind.end_ns[near].tolist(), strict=True)
    inside = (min(max(edge, from_ns), to_ns) for spot in spots for edge in spot)
    pieces = zip(cycle(("launch", "unrecorded work")), pairwise([from_ns, *inside, to_ns]))
    return [(name, start_ns, end_ns) for name, (start_ns, end_ns) in pieces if start_ns < end_ns]
