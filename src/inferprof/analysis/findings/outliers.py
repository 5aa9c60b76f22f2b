"""Steps that take far longer than others with as much to do."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby
from statistics import median
from typing import Any

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run, on_worst_device
from inferprof.text.durations import duration
from inferprof.views.steps.rows import TimedStep, step_queues

_TIMES_USUAL = 3
_OTHER_WORK = 2
_FEWEST_ALIKE = 5
_WARM_UP_STEPS = 3
_SHARE = 0.05


def outliers(run: Run) -> Iterator[Finding]:
    early: list[dict[str, Any]] = []
    late: list[dict[str, Any]] = []
    knows_requests = bool(step_queues(run.views))
    for _, group in groupby(run.steps, key=lambda step: step["rank"]):
        steps = list(group)
        for step in _slow_steps(steps, knows_requests=knows_requests):
            is_early = step["step"] < steps[0]["step"] + _WARM_UP_STEPS
            (early if is_early else late).append(step)
    yield from _finding(run, "warm_up", "The first steps are slow: warm-up", early)
    yield from _finding(run, "outlier_steps", "A few steps are outliers", late)


def _slow_steps(steps: list[TimedStep], *, knows_requests: bool) -> Iterator[dict[str, Any]]:
    alike: dict[Hashable, list[TimedStep]] = defaultdict(list)
    for step in steps:
        alike[_size(step)].append(step)
    for group in alike.values():
        if len(group) < _FEWEST_ALIKE:
            continue
        lengths_us = [_length_us(step, knows_requests=knows_requests) for step in group]
        usual_us = median(lengths_us)
        usual_kernels = median(step["kernels"] or 0 for step in group)
        for step, length_us in zip(group, lengths_us, strict=True):
            # Among inferred steps, such a one is a prefill that runs outside the decodes' graph.
            if step["inferred"] and (step["kernels"] or 0) > _OTHER_WORK * usual_kernels:
                continue
            # A step whose work is not recorded may have been busy for a good reason.
            sized = step["phase"] == "decode" or step["prefill_tokens"]
            busy_us = length_us if step["busy_us"] is None else step["busy_us"]
            earned_us = usual_us if sized else max(usual_us, busy_us)
            if length_us >= _TIMES_USUAL * earned_us:
                figures = {"length_us": length_us, "usual_us": usual_us}
                yield {**step, **figures, "excess_us": length_us - earned_us}


def _size(step: TimedStep) -> Hashable:
    """Equal for steps whose work is the same within a factor of two."""
    tokens = (step["prefill_tokens"] or 0) + (step["decode_tokens"] or 0) or step["requests"]
    context = step["new_by_kv"] or step["decode_kv_tokens"]
    return step["device"], step["phase"], (tokens or 0).bit_length(), (context or 0).bit_length()


def _length_us(step: TimedStep, *, knows_requests: bool) -> float:
    """Unless requests are recorded, the gap after a step may be a wait for the next of them."""
    measured_us = step["measured_us"] or 0
    if knows_requests or step["host_us"] is None:
        return measured_us
    return min(measured_us, step["host_us"] + (step["busy_us"] or 0))


def _finding(run: Run, name: str, title: str, steps: list[dict[str, Any]]) -> Iterator[Finding]:
    if (excess_us := on_worst_device(steps, "excess_us")) < _SHARE * run.whole_us:
        return
    worst = max(steps, key=lambda step: step["excess_us"])
    count = sum(step["rank"] == worst["rank"] for step in steps)
    where = {"rank": worst["rank"], "step": worst["step"]}
    yield Finding(
        name,
        title,
        f"Step {worst['step']} took {duration(worst['length_us'])}, where similar steps take "
        f"{duration(worst['usual_us'])}." + f" {count - 1:,} more stand out too." * (count > 1),
        where | {"steps": count, "longest_us": worst["length_us"], "usual_us": worst["usual_us"]},
        excess_us,
        Command("calls", where | {"kind": "all"})
        if worst["kernels"]
        else Command("steps", {"rank": worst["rank"], "phase": worst["phase"]}),
    )
