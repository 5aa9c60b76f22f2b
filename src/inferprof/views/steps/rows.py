"""Steps as rows. The views that they come from say what each field means."""

from collections.abc import Sequence
from typing import Any, TypedDict

from inferprof.views import Views, cached_per_capture, per_target

IN_TIME_ORDER = "ORDER BY rank, start_ns, step, device"


class RecordedStep(TypedDict):
    """A row of `steps`."""

    rank: int
    step: int
    phase: str
    inferred: bool
    scheduler: str | None
    requests: int | None
    prefill_requests: int | None
    prefill_tokens: int | None
    decode_tokens: int | None
    prefill_kv_tokens: int | None
    decode_kv_tokens: int | None
    new_by_new: int | None
    new_by_kv: int | None


class BusyTimes(TypedDict):
    """What steps and whole devices share."""

    rank: int
    device: int | None
    kernels: int | None
    busy_us: float | None
    compute_us: float | None
    communication_us: float | None
    exposed_communication_us: float | None
    idle_us: float | None


class TimedStep(RecordedStep, BusyTimes):
    """A row of `step_times`."""

    start_us: float | None
    duration_us: float | None
    host_us: float | None
    measured_us: float | None
    draft_us: float | None


class Step(TimedStep):
    """A row of `step_limits`."""

    limit_us: float | None
    model_us: float | None
    efficiency: float | None
    bound: str | None
    limit_note: str | None


class StepQueue(TypedDict):
    """A row of `step_queues`."""

    rank: int
    step: int
    phase: str
    requests: int | None
    duration_us: float
    waiting: int
    answering: int
    held_us: float
    recomputed_share: float
    cache_full: bool


def step_keys(ranks: Any, steps: Any) -> Any:
    """Complex numbers hold both arrays exactly, and NumPy can sort and search them."""
    return ranks + 1j * steps


def timed_steps(views: Views) -> Sequence[TimedStep]:
    return _steps_without_limits(views)


@per_target
def limited_steps(views: Views) -> list[Step]:
    if not has_step_limits(views):
        return _steps_without_limits(views)
    return views.select(Step, f"FROM step_limits {IN_TIME_ORDER}")


@per_target
def has_step_limits(views: Views) -> bool:
    return bool(views.value("SELECT true FROM step_totals LIMIT 1"))


@cached_per_capture
def _steps_without_limits(views: Views) -> list[Step]:
    unknown = "NULL AS limit_us, NULL AS efficiency, NULL AS bound, NULL AS limit_note"
    rows = f"SELECT *, measured_us AS model_us, {unknown} FROM step_times"
    return views.select(Step, f"FROM ({rows}) {IN_TIME_ORDER}")


@cached_per_capture
def step_queues(views: Views) -> list[StepQueue]:
    if not views.capture.has_files("step_requests"):
        return []
    return views.select(StepQueue, "FROM step_queues ORDER BY rank, step")
