"""What the rules look at. Times are those of one rank, so that their savings can be compared."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from inferprof.analysis.kernel_limits import limited_tallies
from inferprof.analysis.ledger import ledger
from inferprof.analysis.ledger.parts import Kind
from inferprof.analysis.ranks import ranks
from inferprof.analysis.requests import LATENCIES
from inferprof.analysis.steps import step_rows
from inferprof.capture.intervals import Coverage
from inferprof.capture.store import Capture

Row = dict[str, Any]


class Run:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.steps = [step for step in capture.once(step_rows) if step.get("duration_us")]
        self.device_steps = [step for step in self.steps if "busy_us" in step]
        """Those that kernels time."""

    @cached_property
    def device_times(self) -> list[Row]:
        """Rows with the columns that `steps` and `ranks` share: the steps', or else the ranks'."""
        return self.device_steps or [row for row in ranks(self.capture) if row["kernels"]]

    @cached_property
    def devices(self) -> int:
        return len(per_device(self.device_times, "kernels"))

    @cached_property
    def whole_us(self) -> float:
        """The time there is: in steps, or else from kernel to kernel, or else with a request."""
        if self.steps:
            return max(per_device(self.steps, "duration_us").values())
        if self.device_times:
            return float(max(row["span_us"] or row["kernel_sum_us"] for row in self.device_times))
        return self.covered_us("arrival_ns", "e2e_ms")

    def covered_us(self, start_ns: str, length_ms: str) -> float:
        """The time in which any request was in the stretch that these columns give."""
        found = self.capture.arrays(
            f"""SELECT {start_ns} AS from_ns, from_ns + (1e6 * {length_ms})::BIGINT AS to_ns
            FROM ({LATENCIES}) WHERE to_ns > from_ns"""
        )
        union = Coverage(np.asarray(found["from_ns"]), np.asarray(found["to_ns"]))
        return float((union.end_ns - union.start_ns).sum() / 1000)

    @cached_property
    def ledger(self) -> list[Row]:
        """With `total_us` as the mean of the ranks that can have such a row."""
        all_ranks = len(per_device(self.steps, "duration_us"))
        with_kernels = self.devices if self.device_steps else 0
        counts = {Kind.STAGE: all_ranks - with_kernels}
        return [
            row
            | {"total_us": row["total_us"] / (counts.get(row["kind"], with_kernels) or all_ranks)}
            for row in self.capture.once(ledger)
        ]

    @cached_property
    def operators(self) -> list[Row]:
        """Compute kernels by type, matmuls also by shape; those in steps, if there are steps.

        `limited_us` is the time of those whose limit is known and credible, and so counted.
        """
        if not self.devices:
            return []
        in_steps = "phase NOT NULL" if self.device_steps else "true"
        arguments = ("input_shapes", "input_dtypes", "input_formats", "output_shapes")
        credible = "FILTER (limit_us NOT NULL AND limit_note IS NULL)"
        return self.capture.rows(
            f"""SELECT coalesce(type, name) AS type, class, unit,
                {", ".join(f"if(class = 'matmul', {each}, NULL) AS {each}" for each in arguments)},
                sum(count) AS calls, sum(total_ns) / 1000 / {self.devices} AS total_us,
                coalesce(sum(total_ns) {credible}, 0) / 1000 / {self.devices} AS limited_us,
                coalesce(sum(limit_us) {credible}, 0) / {self.devices} AS limit_us,
                coalesce(sum(predicted_us) {credible}, 0) / {self.devices} AS predicted_us
            FROM ({limited_tallies(self.capture)}) WHERE kind = 'compute' AND {in_steps}
            GROUP BY ALL ORDER BY total_us DESC, 1, 4"""
        )

    @cached_property
    def compute_us(self) -> float:
        """The kernels' time, and any in which more of them may have run unrecorded."""
        return total(self.operators) + total(self.rows_of(Kind.UNRECORDED))

    def rows_of(self, *kinds: Kind) -> list[Row]:
        return [row for row in self.ledger if row["kind"] in kinds]


def total(rows: Sequence[Row], column: str = "total_us") -> float:
    return float(sum(row[column] or 0 for row in rows))


def per_device(rows: Sequence[Row], column: str) -> dict[tuple[int, int | None], float]:
    sums: dict[tuple[int, int | None], float] = defaultdict(float)
    for row in rows:
        sums[row["rank"], row.get("device")] += row[column] or 0
    return sums


def on_worst_device(rows: Sequence[Row], column: str) -> float:
    return max(per_device(rows, column).values(), default=0.0)
