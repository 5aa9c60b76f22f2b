"""Collectives take far longer than their link needs, even once all ranks are there."""

from collections import defaultdict
from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.pipeline_bubble import paired_sends
from inferprof.analysis.findings.run import Run, per_device, total
from inferprof.text.durations import duration
from inferprof.views.ranks.rows import CollectiveTimes, collective_times

_SHARE = 0.05
_TIMES_SLOWER = 2.5


def slow_link(run: Run) -> Iterator[Finding]:
    by_operation: dict[str, list[CollectiveTimes]] = defaultdict(list)
    # With a rank missing, what looks like transfer may be waiting for it.
    of_whole_groups = (
        row
        for row in collective_times(run.views)
        if row["ranks"] == row["group_size"] and row["operation"] != "send_recv"
    )
    for row in (*of_whole_groups, *paired_sends(run)):
        if 0 < _TIMES_SLOWER * (row["reachable_us"] or 0) < (row["transfer_us"] or 0):
            by_operation[row["operation"]].append(row)
    if not by_operation:
        return
    operation, rows = max(by_operation.items(), key=lambda each: _lost_us(each[1]))
    devices = len(per_device(rows, "count"))
    if (saving_us := _lost_us(rows) / devices) < _SHARE * run.whole_us:
        return
    transfer_us, reachable_us = (
        total(rows, column) / devices for column in ("transfer_us", "reachable_us")
    )
    gb_per_s = total(rows, "bus_bytes") / total(rows, "transfer_us") / 1000
    yield Finding(
        "slow_link",
        f"The {operation} runs far below its link",
        f"With all ranks there, it takes {duration(transfer_us)} at a bus bandwidth of "
        f"{gb_per_s:,.1f} GB/s. On these links a good library takes {duration(reachable_us)}.",
        {
            "operation": operation,
            "transfer_us": transfer_us,
            "reachable_us": reachable_us,
            "bus_gb_per_s": gb_per_s,
        },
        saving_us,
        Command("collectives"),
    )


def _lost_us(rows: list[CollectiveTimes]) -> float:
    """What compute hides costs nothing."""
    return min(total(rows, "transfer_us") - total(rows, "reachable_us"), total(rows, "exposed_us"))
