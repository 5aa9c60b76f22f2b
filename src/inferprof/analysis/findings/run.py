"""What the rules look at. Times are those of one rank, so that their savings can be compared."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, TypedDict

import numpy as np

from inferprof.analysis.ledger import LedgerRow, ledger
from inferprof.analysis.ledger.accounts import Kind
from inferprof.capture.intervals import Coverage
from inferprof.views import Views, cached_per_capture
from inferprof.views.ranks.rows import rank_times
from inferprof.views.steps.rows import BusyTimes, TimedStep, timed_steps

_Records = Sequence[Mapping[str, Any]]


class OperatorGroup(TypedDict):
    """Compute kernels of one type, and matmuls also of one shape. Times are those of one device."""

    type: str
    kernel_class: str | None
    unit: str | None
    input_shapes: str | None
    input_dtypes: str | None
    input_formats: str | None
    output_shapes: str | None
    calls: int
    total_us: float
    limited_us: float
    """The time of those whose limit is known and credible, and so counted."""
    limit_us: float
    predicted_us: float


class Extent(NamedTuple):
    devices: int
    """Those with kernels."""
    stepping: int
    """The devices, and the ranks without kernels, that have steps."""
    recorded_us: list[list[float]]
    """Of each rank. Those with kernels and those without may be recorded for unlike times."""
    steps_by_phase: Counter[str]
    """Those that ranks share count once."""


class Run:
    def __init__(self, views: Views) -> None:
        self.views = views

    @cached_property
    def extent(self) -> Extent:
        return _extent(self.views)

    @cached_property
    def steps(self) -> list[TimedStep]:
        return [step for step in timed_steps(self.views) if step["duration_us"]]

    @cached_property
    def device_steps(self) -> list[TimedStep]:
        """Those that kernels time."""
        return [step for step in self.steps if step["busy_us"] is not None]

    @cached_property
    def device_times(self) -> Sequence[BusyTimes]:
        """Rows with the columns that `steps` and `ranks` share: the steps', or else the ranks'."""
        return self.device_steps or [row for row in rank_times(self.views) if row["kernels"]]

    @cached_property
    def devices(self) -> int:
        return self.extent.devices

    @cached_property
    def whole_us(self) -> float:
        """The recorded time: in steps, or else from kernel to kernel, or else with a request."""
        return max(map(max, self.extent.recorded_us))

    @cached_property
    def mean_rank_us(self) -> float:
        """As `whole_us`, but not the longest rank's. The ledger's shares are of this time."""
        return max(map(fmean, self.extent.recorded_us))

    def covered_us(self, start_ns: str, length_ms: str) -> float:
        """The time in which any request was in the interval that these columns give."""
        found = self.views.arrays(
            f"""SELECT {start_ns} AS from_ns, from_ns + (1e6 * {length_ms})::BIGINT AS to_ns
            FROM request_latencies WHERE to_ns > from_ns"""
        )
        union = Coverage(np.asarray(found["from_ns"]), np.asarray(found["to_ns"]))
        return float((union.end_ns - union.start_ns).sum() / 1000)

    @cached_property
    def ledger(self) -> list[LedgerRow]:
        """With `total_us` as the mean of the ranks that can have such a row."""
        all_ranks = self.extent.stepping
        with_kernels = self.devices if self.device_steps else 0
        counts: dict[str, int] = {Kind.STAGE: all_ranks - with_kernels}
        return [
            row
            | {"total_us": row["total_us"] / (counts.get(row["kind"], with_kernels) or all_ranks)}
            for row in ledger(self.views)
        ]

    @cached_property
    def operators(self) -> list[OperatorGroup]:
        """Those in steps, if there are steps. The largest comes first."""
        if not self.devices:
            return []
        in_steps = "phase NOT NULL" if self.device_steps else "true"
        arguments = ("input_shapes", "input_dtypes", "input_formats", "output_shapes")
        credible = "FILTER (limit_us NOT NULL AND limit_note IS NULL)"
        return self.views.select(
            OperatorGroup,
            f"""FROM (SELECT coalesce(type, name) AS type, class AS kernel_class, unit,
                {", ".join(f"if(class = 'matmul', {each}, NULL) AS {each}" for each in arguments)},
                sum(count) AS calls, sum(total_ns) / 1000 / {self.devices} AS total_us,
                coalesce(sum(total_ns) {credible}, 0) / 1000 / {self.devices} AS limited_us,
                coalesce(sum(limit_us) {credible}, 0) / {self.devices} AS limit_us,
                coalesce(sum(predicted_us) {credible}, 0) / {self.devices} AS predicted_us
            FROM kernel_group_limits WHERE kind = 'compute' AND {in_steps}
            GROUP BY ALL) ORDER BY total_us DESC, type, input_shapes""",
        )

    @cached_property
    def compute_us(self) -> float:
        """The recorded kernels' time."""
        return total(self.operators)

    def rows_of(self, *kinds: Kind) -> list[LedgerRow]:
        return [row for row in self.ledger if row["kind"] in kinds]


@cached_per_capture
def _extent(views: Views) -> Extent:
    run = Run(views)
    devices, stepping = (len(per_device(rows, "kernels")) for rows in (run.device_times, run.steps))
    return Extent(
        devices,
        stepping,
        _recorded_us(run),
        Counter(phase for phase, _ in {(step["phase"], step["step"]) for step in run.steps}),
    )


def _recorded_us(run: Run) -> list[list[float]]:
    if run.steps:
        untimed = per_device([step for step in run.steps if step["busy_us"] is None], "measured_us")
        # A rank may have steps of both kinds.
        timed = per_device(run.device_steps, "measured_us").items()
        whole_us = [own_us + untimed.get((rank, None), 0) for (rank, _), own_us in timed]
        return [each for each in (whole_us, [*untimed.values()]) if each]
    if not run.device_times:
        return [[run.covered_us("arrival_ns", "e2e_ms")]]
    by_kind = defaultdict(list)
    for row in rank_times(run.views):
        by_kind[bool(row["kernels"])].append(row["span_us"] or row["kernel_sum_us"] or 0)
    return list(by_kind.values())


def total(rows: _Records, column: str = "total_us") -> float:
    return float(sum(row[column] or 0 for row in rows))


def per_device(rows: _Records, column: str) -> dict[tuple[int, int | None], float]:
    sums: dict[tuple[int, int | None], float] = defaultdict(float)
    for row in rows:
        sums[row["rank"], row.get("device")] += row[column] or 0
    return sums


def on_worst_device(rows: _Records, column: str) -> float:
    return max(per_device(rows, column).values(), default=0.0)
