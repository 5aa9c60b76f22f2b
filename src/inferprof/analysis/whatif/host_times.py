"""Where a step holds the host's time, which no change of the hardware shortens."""

from collections.abc import Sequence

import numpy as np

from inferprof.analysis.findings.host_bound import MODEL_STAGES, is_hosts_stage
from inferprof.analysis.findings.token_stages import is_token_stage
from inferprof.analysis.ledger.breakdown import Breakdown
from inferprof.analysis.ledger.steps import device_steps
from inferprof.views import Views
from inferprof.views.steps.rows import TimedStep

_TICK_US = 1e-3


def host_stages_us(views: Views) -> dict[int, float]:
    """By place in `timed_steps`: the stages beside the model's, where that has one of its own.

    A forward pass may only launch its kernels, and sampling then waits for them.
    """
    found: dict[int, float] = {}
    for steps in device_steps(views):
        if isinstance(steps.filled, Breakdown):
            continue
        zeros = np.zeros(len(steps.place))
        model_ns = sum((ns for name, ns in steps.filled if name in MODEL_STAGES), zeros)
        host_ns = sum((ns for name, ns in steps.filled if _stays(name)), zeros)
        found.update(
            zip(steps.place.tolist(), ((model_ns > 0) * host_ns / 1000).tolist(), strict=True)
        )
    return found


def _stays(stage: str | None) -> bool:
    return is_hosts_stage(stage) and not is_token_stage(stage)


def followed_steps(steps: Sequence[TimedStep]) -> set[tuple[int, int | None, int]]:
    """By rank, device and step, those that last until the next begins."""
    starts_us = {(step["rank"], step["device"], step["step"]): step["start_us"] for step in steps}
    found = set()
    for step in steps:
        rank, device, number = key = step["rank"], step["device"], step["step"]
        next_us = starts_us.get((rank, device, number + 1), starts_us.get((rank, None, number + 1)))
        end_us = (step["start_us"] or 0) + (step["duration_us"] or 0)
        if next_us is not None and next_us <= end_us + _TICK_US:
            found.add(key)
    return found
