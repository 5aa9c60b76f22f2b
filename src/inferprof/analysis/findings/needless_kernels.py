"""Kernels that need not run at all: conversions, and fallbacks to Ascend's AI CPU."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from inferprof.analysis.findings.base import Command, Finding, short
from inferprof.analysis.findings.run import OperatorGroup, Run, total
from inferprof.text.durations import duration

_CONVERSION_SHARE = 0.05
_AI_CPU_SHARE = 0.01


def is_needless(group: OperatorGroup) -> bool:
    return group["kernel_class"] in ("cast", "layout") or group["unit"] == "AI_CPU"


def conversions(run: Run) -> Iterator[Finding]:
    groups = [group for group in run.operators if is_needless(group) and group["unit"] != "AI_CPU"]
    if groups and total(groups) >= _CONVERSION_SHARE * run.compute_us:
        listed = groups[0]["kernel_class"]
        view = Command("ops", {"by": "shape", "filter": [f"class=={listed}"]})
        found = _finding(run, "conversions", "Casts and format conversions add up", groups, view)
        # The command lists one of the two classes, so its sum is evidence too.
        if len(own := [group for group in groups if group["kernel_class"] == listed]) < len(groups):
            found = replace(found, evidence={**found.evidence, f"{listed}_us": total(own)})
        yield found


def ai_cpu(run: Run) -> Iterator[Finding]:
    groups = [group for group in run.operators if group["unit"] == "AI_CPU"]
    if groups and total(groups) >= _AI_CPU_SHARE * run.compute_us:
        view = Command("calls", {"filter": ["unit==AI_CPU"]})
        yield _finding(run, "ai_cpu", "Operators fall back to the AI CPU", groups, view)


def _finding(
    run: Run, name: str, title: str, groups: list[OperatorGroup], view: Command
) -> Finding:
    by_type: dict[str, float] = defaultdict(float)
    for group in groups:  # A type may run on several units.
        by_type[group["type"]] += group["total_us"]
    total_us, worst = total(groups), max(by_type, key=by_type.__getitem__)
    calls = total(groups, "calls") / run.devices  # Of the mean device, as the time is.
    return Finding(
        name,
        title,
        f"They take {duration(total_us)}, {total_us / run.compute_us:.0%} of compute time. "
        f"The largest part is {short(worst)}, at {duration(by_type[worst])}.",
        {"calls": calls, "total_us": total_us, "type": worst},
        total_us,
        view,
    )
