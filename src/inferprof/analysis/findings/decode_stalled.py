"""Requests that are generating stand still while another's prompt is read."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run, on_worst_device, total
from inferprof.text.durations import duration
from inferprof.views.steps.host_bound import host_bound_among
from inferprof.views.steps.rows import TimedStep, step_queues

_LONG_IN_DECODE_STEPS = 5
_FEWEST_DECODE_STEPS = 3
_SHARE = 0.1


def decode_stalled(run: Run) -> Iterator[Finding]:
    decodes_us = [step["measured_us"] or 0 for step in run.steps if step["phase"] == "decode"]
    if len(decodes_us) < _FEWEST_DECODE_STEPS:
        return
    usual_us = median(decodes_us)
    # A mixed step also does the work of a decode step.
    stalls: list[dict[str, Any]] = [
        {**step, "stall_us": measured_us - usual_us * (step["phase"] == "mixed")}
        for step in _interruptions(run)
        if (measured_us := step["measured_us"] or 0) >= _LONG_IN_DECODE_STEPS * usual_us
    ]
    if (stalled_us := on_worst_device(stalls, "stall_us")) < _SHARE * run.whole_us:
        return
    worst = max(stalls, key=lambda step: step["measured_us"])
    count = sum(step["rank"] == worst["rank"] for step in stalls)
    tokens = f" for {worst['prefill_tokens']:,} prompt tokens" if worst["prefill_tokens"] else ""
    steps = "one step" if count == 1 else f"{count:,} steps"
    yield Finding(
        "decode_stalled",
        "Decoding stalls behind long prefills",
        f"In {steps}, generating requests waited for a prompt: up to "
        f"{duration(worst['measured_us'])}{tokens}, where a decode step takes "
        f"{duration(usual_us)}.",
        {
            "steps": count,
            "rank": worst["rank"],
            "step": worst["step"],
            "longest_us": worst["measured_us"],
            "longest_prefill_tokens": worst["prefill_tokens"],
            "decode_step_us": usual_us,
        },
        stalled_us,
        Command("steps", {"phase": worst["phase"]}),
        advice="decode_stalled_by_host" if _wait_for_host(run, stalls) else None,
    )


def _wait_for_host(run: Run, steps: Sequence[Mapping[str, Any]]) -> bool:
    untimed = host_bound_among(run.views, steps)
    waiting_us = total(steps, "idle_us") + total(untimed, "duration_us")
    return 2 * waiting_us > total(steps, "duration_us")


def _interruptions(run: Run) -> Iterator[TimedStep]:
    """Steps that read a prompt while other requests were generating."""
    answering = {(row["rank"], row["step"]): row["answering"] for row in step_queues(run.views)}
    yield from (step for step in run.steps if step["phase"] == "mixed")
    if answering:
        prefills = (step for step in run.steps if step["phase"] == "prefill")
        yield from (step for step in prefills if answering.get((step["rank"], step["step"])))
        return
    # With no members recorded, a batch that is larger than the prefill before it was under way.
    for before, step, after in zip(run.steps, run.steps[1:], run.steps[2:], strict=False):
        between = (before["phase"], step["phase"], after["phase"]) == (
            "decode",
            "prefill",
            "decode",
        )
        if between and (after["requests"] or 0) > (step["requests"] or 0) > 0:
            yield step
