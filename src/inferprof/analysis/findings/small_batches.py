"""A decode step reads all weights for a few tokens, where many would take hardly longer."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.pipeline_bubble import pipeline_bubble
from inferprof.analysis.findings.run import Run, on_worst_device, total
from inferprof.views.steps.rows import StepQueue, step_queues
from inferprof.views.target.chips import chips

_SHARE = 0.1
_LEAST_FULL_BATCH = 4
_FULL_BATCH_OF_UNKNOWN_CHIP = 64
# Where it is not known whether more requests were there, only a batch this far short counts.
_TINY_SHARE = 1 / 32


def small_batches(run: Run) -> Iterator[Finding]:
    full = _full_batch(run)
    recorded = bool(step_queues(run.views))
    steps: Sequence[Mapping[str, Any]]
    steps = held_by_batch_size(run) if recorded else _tiny_steps(run, full)
    if (saving_us := on_worst_device(steps, "held_us")) < _SHARE * run.whole_us:
        return
    batch = fmean(step["requests"] or 0 for step in steps)
    waiting = fmean(step["waiting"] for step in steps) if recorded else None
    are_all = recorded or len(steps) == sum(step["phase"] == "decode" for step in run.device_steps)
    detail = (
        f"{'Decode' if are_all else 'The smallest decode'} steps ran a mean batch of {batch:.1f}"
    )
    detail += f" while {waiting:.1f} requests waited." if recorded else "."
    if chips(run.views):
        detail += f" This chip takes about {full:,.0f} before arithmetic limits it."
    yield Finding(
        "small_batches",
        "Batches are too small for the hardware",
        detail,
        {"mean_batch": batch, "mean_waiting": waiting, "full_batch": full},
        saving_us,
        Command("steps", {"phase": "decode"}),
    )


def held_by_batch_size(run: Run) -> list[StepQueue]:
    """Decode steps that left requests waiting although chip and cache had room."""
    largest = _full_batch(run) / 2
    return [
        step
        for step in step_queues(run.views)
        if step["phase"] == "decode" and step["waiting"] and not step["cache_full"]
        if step["requests"] and step["requests"] <= largest
    ]


def _tiny_steps(run: Run, full: float) -> list[dict[str, Any]]:
    steps = [
        {**step, "held_us": (step["duration_us"] or 0) * (1 - step["decode_tokens"] / full)}
        for step in run.device_steps
        if step["phase"] == "decode" and step["requests"] and step["decode_tokens"]
        if step["decode_tokens"] <= _TINY_SHARE * full
    ]
    # Steps that mostly wait have another cause to be seen to first.
    if any(pipeline_bubble(run)):
        return []
    return steps if total(steps, "compute_us") > total(steps, "duration_us") / 2 else []


def _full_batch(run: Run) -> float:
    """The tokens at which multiplying by 16-bit weights takes as long as reading them."""
    batches = [
        chip.peak_flops("fp16" if "fp16" in chip.dtypes else chip.dtypes[0])
        / chip.memory_bytes_per_s
        for chip in {each.chip for each in chips(run.views).values()}
    ]
    return max(min(batches, default=_FULL_BATCH_OF_UNKNOWN_CHIP), _LEAST_FULL_BATCH)
