"""The engine marked steps in which the device kept waiting for its launches."""

from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.ledger import ledger
from inferprof.analysis.ledger.accounts import Kind
from inferprof.capture.schema import PHASES
from inferprof.text.durations import duration
from inferprof.views.steps.host_bound import host_bound_among

_SHARE = 0.1


def host_bound_steps(run: Run) -> Iterator[Finding]:
    if not (steps := host_bound_among(run.views, run.steps)):
        return
    # Only a step without timed operators has its forward pass as one part of the ledger.
    passes = [
        row
        for row in ledger(run.views)
        if row["kind"] in (Kind.STAGE, Kind.ABOVE_LIMIT) and row["name"] == "forward"
    ]
    passes_us = total(passes) / len({step["rank"] for step in run.steps})
    if passes_us < _SHARE * run.mean_rank_us:
        return
    phases = [each for each in PHASES if any(step["phase"] == each for step in steps)]
    mean_us = total(steps, "duration_us") / len(steps)
    yield Finding(
        "host_bound_steps",
        "Operators are launched too slowly",
        f"The device kept waiting for the host in {len(steps):,} of {len(run.steps):,} steps, "
        f"which take {duration(mean_us)} on average. Their kernels' time is not recorded.",
        {"steps": len(steps), "phases": phases, "mean_step_us": mean_us},
        passes_us,
        Command("steps", {"phase": phases[0]} if len(phases) == 1 else {}),
        advice="host_bound_decodes" if "decode" in phases else None,
    )
