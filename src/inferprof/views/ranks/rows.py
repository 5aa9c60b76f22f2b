"""Ranks as rows. The views that they come from say what each field means."""

from typing import Any, TypedDict

from inferprof.views import Views, per_capture, per_target
from inferprof.views.steps.rows import BusyTimes


class RankTimes(BusyTimes):
    """A row of `rank_times`."""

    chip: str | None
    span_us: float | None
    kernel_sum_us: float | None
    level: int | None
    exposed_copy_us: float | None
    instance: str | None
    is_reported: bool | None


class CollectiveWaits(TypedDict):
    """A row of `collective_waits`."""

    rank: int
    ranks: int
    collectives: int
    came_last: int
    transfer_us: float
    waited_us: float
    late_us: float
    caused_us: float
    worst_us: float


@per_target
def rank_times(views: Views) -> list[RankTimes]:
    return views.select(RankTimes, "FROM rank_times ORDER BY rank, device")


@per_capture
def has_several_ranks(views: Views) -> bool:
    return bool(views.value("SELECT count(DISTINCT rank) > 1 FROM devices"))


@per_target
def collective_waits(views: Views) -> list[CollectiveWaits]:
    if not has_several_ranks(views):
        return []
    return views.select(CollectiveWaits, "FROM collective_waits ORDER BY rank")


@per_target
def step_shifts(views: Views) -> dict[int, int]:
    """By rank, as in `step_shifts`."""
    if not has_several_ranks(views):
        return {}
    return {row["rank"]: row["shift"] for row in views.rows("FROM step_shifts ORDER BY rank")}


class CollectiveTimes(TypedDict):
    """A row of `collective_times`."""

    rank: int
    device: int | None
    phase: str | None
    operation: str
    group_size: int | None
    bytes: int | None
    modelled: bool
    between_stages: bool | None
    ranks: int | None
    count: int
    total_us: float
    transfer_us: float | None
    wait_us: float | None
    exposed_us: float | None
    stalled_us: float
    bus_bytes: float | None
    limit_us: float | None
    reachable_us: float | None


@per_capture
def communicating_devices(views: Views) -> list[dict[str, Any]]:
    return views.rows(
        "SELECT DISTINCT rank, device FROM kernel_groups WHERE kind = 'communication'"
    )


@per_target
def collective_times(views: Views) -> list[CollectiveTimes]:
    if not communicating_devices(views):
        return []
    return views.select(CollectiveTimes, "FROM collective_times ORDER BY ALL")
