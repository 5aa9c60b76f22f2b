"""Many kernels are so short that starting each is most of its time."""

from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding, short
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.modules.table import module_rows
from inferprof.text.durations import duration
from inferprof.views.modules.names import SMALL_MODULES

TINY_US = 10
_SHARE = 0.1
_FEWEST_IN_A_STEP = 50
_NOT_FUSED = ("matmul", "attention", "linear_attention", "convolution", "communication")
_NAMED = 3
_LISTED = 100


def tiny_kernels(run: Run) -> Iterator[Finding]:
    groups = [
        group
        for group in run.operators
        if group["kernel_class"] not in _NOT_FUSED
        and group["total_us"] * run.devices <= TINY_US * group["calls"]
    ]
    total_us, steps = total(groups), len(run.device_steps) or run.devices
    if total_us < _SHARE * run.whole_us or total(groups, "calls") < _FEWEST_IN_A_STEP * steps:
        return
    small = [row["module"] for row in module_rows(run.views) if row["module"] in SMALL_MODULES]
    most = list(dict.fromkeys(small or (short(group["type"]) for group in groups)))[:_NAMED]
    count, mean_us = total(groups, "calls") / steps, total_us * run.devices / total(groups, "calls")
    types = list(dict.fromkeys(group["type"] for group in groups))[:_LISTED]
    yield Finding(
        "tiny_kernels",
        "Many tiny kernels should be fused",
        f"{count:,.0f} kernels{' a step' * bool(run.device_steps)} take {duration(mean_us)} each, "
        f"and {total_us / run.whole_us:.0%} of the time, most of it in {', '.join(most)}. "
        "Fusing them in pairs saves about half of that.",
        {"kernels": count, "mean_us": mean_us, "total_us": total_us, "types": types},
        total_us / 2,
        Command("ops", {"sort": "count"}),
    )
