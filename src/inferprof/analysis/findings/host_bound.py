"""The device waits for the host."""

from collections.abc import Iterator
from statistics import median

from inferprof.analysis.findings.base import Command, Finding, short
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.findings.token_stages import is_token_stage
from inferprof.analysis.ledger import LedgerRow
from inferprof.analysis.ledger.accounts import (
    ALREADY_LAUNCHED,
    OTHER_DEVICE,
    OTHER_STAGE,
    REST_OF_STEP,
    Kind,
)
from inferprof.capture.schema import PHASES
from inferprof.text.durations import duration

_IDLE_SHARE = 0.15
_MOST = 0.5
"""Under this share, the verdict may name another bound."""
# Without kernels, some of the host's stages may overlap the device's work.
_STAGE_SHARE = 0.25
FEWEST_STEPS = 3
"""The first steps of a profile are slowed by the profiler starting, and by cold caches."""
BEYOND_COLD = 0.5
"""The host's share of fewer steps from which it is named all the same, with that doubt."""
_NOT_THE_HOSTS = (ALREADY_LAUNCHED, OTHER_DEVICE, OTHER_STAGE)
MODEL_STAGES = ("forward", "modelExec", "modelRunnerExec", "Execute")


def host_bound(run: Run) -> Iterator[Finding]:
    waits = {phase: rows for phase in PHASES if (rows := _waits(run, phase))}
    if not waits:
        return
    phase = max(waits, key=lambda each: total(waits[each]))
    share = _recorded_share(run, phase, waits[phase])
    worst = max(waits[phase], key=lambda row: row["total_us"])
    steps = "step" if phase == "other" else f"{phase} step"
    what = "The device is idle" if worst["kind"] == Kind.IDLE else "The model is not running"
    detail = f"{what} for {share:.0%} of {steps} time, {duration(total(waits[phase]))}"
    alike = run.rows_of(Kind(worst["kind"]))
    if any(row["phase"] == phase and is_token_stage(row["name"]) for row in alike):
        detail += ", not counting sampling and detokenizing"
    if worst["name"] and worst["name"] != REST_OF_STEP:
        detail += f"; the largest part is `{short(worst['name'])}`"
    detail += "."
    if run.devices > 1:
        detail += " That is the mean of the devices."
    launched = [
        row for row in run.ledger if (row["phase"], row["name"]) == (phase, ALREADY_LAUNCHED)
    ]
    if worst["kind"] == Kind.IDLE and launched:
        detail += (
            f" It idles another {duration(total(launched))} before kernels that were launched."
        )
    if worst["name"] is None:
        detail += " The host's steps are not marked, so it is only the likeliest cause."
    if _too_few(run, phase):
        detail += " So few steps may still be warming up: record more to confirm it."
    if run.views.value("SELECT true FROM spans WHERE category = 'python' LIMIT 1"):
        detail += " Python calls were traced, which slows the host: record again without stacks."
    of_phase = {} if all(step["phase"] == "other" for step in run.steps) else {"phase": phase}
    yield Finding(
        "host_bound",
        f"{steps.capitalize()}s {'are host-bound' if share >= _MOST else 'wait for the host'}",
        detail,
        {
            "phase": phase,
            "host_share": share,
            "stage": worst["name"],
            "stage_us": worst["total_us"],
        },
        sum(map(total, waits.values())),
        Command("steps", of_phase) if worst["kind"] == Kind.IDLE else Command("split"),
    )


def is_hosts_stage(name: str | None) -> bool:
    return name not in (None, REST_OF_STEP, *MODEL_STAGES)


def _waits(run: Run, phase: str) -> list[LedgerRow]:
    """The phase's ledger rows that the host is to blame for, if they are large enough."""
    least = BEYOND_COLD if _too_few(run, phase) else 0
    rows = [row for row in run.ledger if row["phase"] == phase and not is_token_stage(row["name"])]
    idle = [row for row in rows if row["kind"] == Kind.IDLE and row["name"] not in _NOT_THE_HOSTS]
    if (
        _recorded_share(run, phase, idle) >= max(_IDLE_SHARE, least)
        and _usual_idle_share(run, phase) >= _IDLE_SHARE
    ):
        return idle
    stages = [row for row in rows if row["kind"] == Kind.STAGE and is_hosts_stage(row["name"])]
    has_model = any(row["name"] in MODEL_STAGES for row in rows)
    return stages if has_model and total(stages, "share") >= max(_STAGE_SHARE, least) else []


def _recorded_share(run: Run, phase: str, rows: list[LedgerRow]) -> float:
    unrecorded = [row for row in run.rows_of(Kind.UNRECORDED) if row["phase"] == phase]
    return total(rows, "share") / (1 - total(unrecorded, "share")) if rows else 0


def _too_few(run: Run, phase: str) -> bool:
    return run.extent.steps_by_phase[phase] < FEWEST_STEPS


def _usual_idle_share(run: Run, phase: str) -> float:
    """A few long gaps, as when a server has no request, do not make the steps host-bound."""
    steps = (step for step in run.device_steps if step["phase"] == phase)
    return float(median((step["idle_us"] or 0) / (step["duration_us"] or 1) for step in steps))
