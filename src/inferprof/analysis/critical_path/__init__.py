"""What a step's length depends on: the chain of host work, launches, kernels and collectives."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import TypedDict

from inferprof.analysis.critical_path.names import named_ns
from inferprof.analysis.critical_path.walk import Doing, Stretch, Transfer, Walk
from inferprof.analysis.critical_path.windows import Route, length_ns, routes
from inferprof.analysis.critical_path.work import Device, DeviceWork
from inferprof.analysis.kernels.selection import Selection
from inferprof.capture.notices import Notice, note, warning
from inferprof.capture.schema import PHASES
from inferprof.views import Views
from inferprof.views.ranks.rows import has_several_ranks, step_shifts


class PathRow(TypedDict):
    phase: str
    rank: int
    kind: str
    name: str
    total_us: float
    share: float


class PathKernel(TypedDict):
    rank: int
    id: int
    path_us: float
    """How much of the kernel lies on the path."""


def critical_path(views: Views, selection: Selection) -> list[PathRow]:
    """By phase, and in each the largest first."""
    totals_ns: dict[tuple[str, int, str, str], float] = defaultdict(float)
    phases_ns: dict[str, int] = defaultdict(int)
    for route in routes(views, selection):
        walk, work_of = _walked(views, route)
        scale = route.total_ns / length_ns(route.windows)
        phases_ns[route.phase] += route.total_ns
        for device, stretches in walk.stretches.items():
            for kind, name, time_ns in named_ns(views, work_of(device), stretches):
                totals_ns[route.phase, device.rank, kind, name] += scale * time_ns
    rows = [
        PathRow(
            phase=phase,
            rank=rank,
            kind=kind,
            name=name,
            total_us=time_ns / 1000,
            share=time_ns / phases_ns[phase],
        )
        for (phase, rank, kind, name), time_ns in sorted(totals_ns.items())
        if time_ns
    ]
    return sorted(rows, key=lambda row: (PHASES.index(row["phase"]), -row["total_us"]))


def path_kernels(views: Views, rank: int, step: int) -> list[PathKernel]:
    """Those on the path of one rank's step, rank by rank in the order in which they ran."""
    return [
        PathKernel(rank=own_rank, id=kernel_id, path_us=(to_ns - from_ns) / 1000)
        for own_rank, (doing, kernel_id, from_ns, to_ns) in path_stretches(views, rank, step)
        if doing is Doing.KERNEL
    ]


def path_stretches(views: Views, rank: int, step: int) -> list[tuple[int, Stretch]]:
    """The whole path of one rank's step in the same order, each stretch with its own rank."""
    walk, _ = _walked(views, routes(views, Selection("all", rank, step))[0])
    return [
        (device.rank, stretch)
        for device, stretches in sorted(walk.stretches.items(), key=lambda each: each[0].rank)
        for stretch in reversed(stretches)
    ]


def _walked(views: Views, route: Route) -> tuple[Walk, Callable[[Device], DeviceWork]]:
    steps = {window.step for window in route.windows}
    where = "true"
    if None not in steps:
        # A path begins in the next step, and ends in what the one before left running.
        shifts = step_shifts(views)
        own = shifts.get(route.windows[0].device.rank, 0)
        offsets = {own - shift + by for shift in (0, *shifts.values()) for by in (-1, 0, 1)}
        near = sorted({step + by for step in steps if step is not None for by in offsets})
        where = f"(step IS NULL OR step IN (SELECT unnest({near})))"
    work_of = cache(lambda device: DeviceWork(views, device, where))
    walk = Walk(work_of, _transfers(views, where))
    for window in route.windows:
        walk.through(window)
    return walk, work_of


def _transfers(views: Views, where: str) -> dict[int, Transfer]:
    if not has_several_ranks(views):
        return {}
    waited = views.table(
        f"""WITH calls AS (
            SELECT id, device, duration_ns FROM kernels WHERE kind = 'communication' AND {where})
        SELECT own.id, transfer_ns, last_rank, theirs.device, last_id
        FROM calls AS own JOIN collective_pairs USING (id)
        JOIN calls AS theirs ON theirs.id = last_id
        WHERE own.duration_ns > transfer_ns"""
    )
    return {
        own: Transfer(transfer_ns, Device(rank, device), last)
        for own, transfer_ns, rank, device, last in waited.rows()
    }


def path_notices(views: Views, selection: Selection) -> list[Notice]:
    """What the rows add up to, and where the path is a guess."""
    found = routes(views, selection)
    ranks = ", ".join(map(str, sorted({route.windows[0].device.rank for route in found})))
    notices = [
        note(
            "path_sampled",
            f"The path of {route.phase} is that of {len(route.windows):,} of its {route.steps:,} "
            "steps, evenly spaced, and is scaled to all.",
        )
        for route in found
        if len(route.windows) < route.steps
    ]
    if selection.rank is None and views.value("SELECT count(DISTINCT rank) > 1 FROM device_times"):
        message = f"The rows add up to the steps of the slowest rank of each server: {ranks}."
        notices.append(note("path_rank", message))
    own = f"FROM kernels WHERE rank IN ({ranks})"
    on_cpu = views.value("SELECT bool_and(platform = 'cpu') FROM devices")
    if not on_cpu and views.value(f"SELECT count(launch_ns) = 0 {own}"):
        message = "Launches are not recorded, so every gap of over 50 us counts as the host's."
        notices.append(note("path_without_launches", message))
    if alone := views.value(
        f"""SELECT count(*) {own} AND kind = 'communication' AND group_size IS DISTINCT FROM 1
            AND id NOT IN (SELECT id FROM collective_pairs)"""
    ):
        message = (
            f"Collectives with no counterpart on a recorded rank: {alone:,}. "
            "Their waiting counts as communication."
        )
        notices.append(note("path_unpaired", message, alone))
    if views.value(f"SELECT true FROM blind_spots WHERE rank IN ({ranks}) AND cause != 'paused'"):
        message = "Some device work is not recorded, so the path through it is not known."
        notices.append(warning("path_blind", message))
    return notices
