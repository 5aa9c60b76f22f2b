"""What bounds each phase, and where most is to be gained, in a sentence or two."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from statistics import fmean, median
from typing import TypedDict

from inferprof.analysis.findings.host_bound import (
    BEYOND_COLD,
    FEWEST_STEPS,
    MODEL_STAGES,
    is_hosts_stage,
)
from inferprof.analysis.findings.run import total
from inferprof.analysis.ledger import LedgerRow, ledger
from inferprof.analysis.ledger.accounts import (
    ALREADY_LAUNCHED,
    OTHER_DEVICE,
    OTHER_STAGE,
    Kind,
)
from inferprof.analysis.ledger.requests import request_ledger
from inferprof.analysis.modules.table import ModuleRow, module_rows
from inferprof.analysis.report.gains import gains
from inferprof.capture.schema import PHASES
from inferprof.text.durations import duration
from inferprof.views import Views, cached_per_capture
from inferprof.views.ranks.rows import rank_times
from inferprof.views.steps.host_bound import host_bound_among, host_bound_starts
from inferprof.views.steps.limits import phase_limits
from inferprof.views.steps.rows import timed_steps

_WORTH_A_WORD = 0.1
_SKEWED = 2
_OF_KIND = {Kind.COMMUNICATION: "communication", Kind.COPIES: "copies", Kind.IDLE: "host"}
_OF_NAME: dict[str | None, str] = {
    ALREADY_LAUNCHED: "launch",
    OTHER_DEVICE: "device",
    OTHER_STAGE: "device",
}
# What the time is spent on, by the bound that it makes.
_SPENT = {
    "host": "the device waits for the host",
    "communication": "nothing but communication runs",
    "copies": "nothing but copies run",
    "launch": "the device is between kernels that were already launched",
}
_BOUND_BY = {"copies": "bound by copies", "device": "bound by the device"}


class Verdict(TypedDict):
    phase: str | None
    """None for a capture without steps."""
    bound: str | None
    """`memory`, `compute`, `communication`, `host`, `copies`, `launch` or `queueing`. It is
    `device` where kernels take most of the time and their limits are not known."""
    gain_us: float | None
    """By how much good kernels would shorten a step."""
    modules: list[str]
    """Those with most to gain or, without limits, the longest."""
    summary: str


def verdicts(views: Views) -> list[Verdict]:
    by_phase = {phase: [row for row in ledger(views) if row["phase"] == phase] for phase in PHASES}
    found = [_of_phase(views, phase, rows) for phase, rows in by_phase.items() if rows]
    return found or _without_steps(views) or _of_requests(views)


def _of_phase(views: Views, phase: str, rows: Sequence[LedgerRow]) -> Verdict:
    spent = Counter[str]()
    for row in rows:
        if cause := _cause(row, rows):
            spent[cause] += round(1000 * row["total_us"])
    modules = [row for row in module_rows(views) if row["phase"] == phase]
    limits = phase_limits(views).get(phase)
    device = (limits and limits["bound"]) or _bound_of_kernels(views, phase)
    too_few, caveat = _doubts(views)[phase]
    is_only = all(row["phase"] == "other" for row in ledger(views))
    subject = "Steps are" if is_only else f"{phase.capitalize()} steps are"
    if _is_mostly_host_bound(views, phase):
        summary = f"{subject} host-bound: the device keeps waiting for the host's launches."
        return Verdict(phase=phase, bound="host", gain_us=None, modules=[], summary=summary)
    has_kernels = any(row["kind"] != Kind.STAGE for row in rows)
    return _verdict(
        phase,
        subject,
        spent,
        device,
        modules,
        too_few=too_few,
        has_kernels=has_kernels,
        caveat=caveat,
    )


def _is_mostly_host_bound(views: Views, phase: str) -> bool:
    if not host_bound_starts(views):
        return False
    limits = phase_limits(views).get(phase)
    if limits and 2 * (limits["limit_us"] or 0) > (limits["measured_us"] or inf):
        return False
    steps = [step for step in timed_steps(views) if step["phase"] == phase]
    return 2 * total(host_bound_among(views, steps), "host_us") > total(steps, "host_us")


@cached_per_capture
def _doubts(views: Views) -> dict[str, tuple[bool, str]]:
    """For each phase: whether it has too few steps, and what to say of its long ones."""
    return {
        phase: (
            max(Counter(step["rank"] for step in own).values()) < FEWEST_STEPS,
            _of_long_steps([step["duration_us"] for step in own if step["duration_us"]]),
        )
        for phase in PHASES
        if (own := [step for step in timed_steps(views) if step["phase"] == phase])
    }


def _of_long_steps(durations_us: Sequence[float]) -> str:
    """One stall, or one slow first step, can decide what most of the time goes to."""
    if not durations_us or fmean(durations_us) < _SKEWED * median(durations_us):
        return ""
    return (
        f"Long steps take most of the time: the mean step is {duration(fmean(durations_us))}, "
        f"and the median {duration(median(durations_us))}."
    )


def _cause(row: LedgerRow, rows: Sequence[LedgerRow]) -> str | None:
    if row["kind"] == Kind.UNRECORDED:
        return None
    if row["kind"] == Kind.STAGE:
        # Without kernels, the model runs in its own stage or, if that has none, anywhere.
        has_model = any(each["name"] in MODEL_STAGES for each in rows)
        on_host = has_model and is_hosts_stage(row["name"])
        return "host" if on_host else "device" if has_model else None
    return _OF_NAME.get(row["name"]) or _OF_KIND.get(Kind(row["kind"]), "device")


def _bound_of_kernels(views: Views, phase: str | None) -> str:
    """By their shapes, if those give most of their time a limit."""
    where = "true" if phase is None else f"phase = '{phase}'"
    bound = views.value(
        f"""SELECT CASE WHEN 2 * sum(total_ns) FILTER (bound NOT NULL) > sum(total_ns) THEN
            if(2 * sum(total_ns) FILTER (bound = 'compute') > sum(total_ns) FILTER (bound NOT NULL),
                'compute', 'memory') END
        FROM kernel_group_limits WHERE kind = 'compute' AND {where}"""
    )
    return str(bound or "device")


def _without_steps(views: Views) -> list[Verdict]:
    if not (devices := [row for row in rank_times(views) if row["kernels"] or row["busy_us"]]):
        return []
    spent = Counter[str]()
    for row in devices:
        compute_us = row["compute_us"] if row["busy_us"] else row["kernel_sum_us"]
        working_us = (compute_us or 0) + (row["exposed_communication_us"] or 0)
        times_us = {
            "device": compute_us,
            "communication": row["exposed_communication_us"],
            "copies": (row["busy_us"] or working_us) - working_us,
            "host": row["idle_us"],
        }
        spent.update({cause: round(1000 * (time_us or 0)) for cause, time_us in times_us.items()})
    device = _bound_of_kernels(views, None)
    return [_verdict(None, "The run is", spent, device, module_rows(views), too_few=True)]


def _verdict(
    phase: str | None,
    subject: str,
    spent: Counter[str],
    device: str,
    modules: Sequence[ModuleRow],
    *,
    too_few: bool,
    has_kernels: bool = True,
    caveat: str = "",
) -> Verdict:
    shares = {cause: time / spent.total() for cause, time in spent.most_common() if time > 0}
    # One cold step, or the pauses of a run without steps, say nothing of the host in steady state.
    doubted = too_few and (phase is None or shares.get("host", 0) < BEYOND_COLD)
    cause = next((each for each in shares if not (each == "host" and doubted)), None)
    if cause is None:
        summary = "What bounds the steps is not known: neither kernels nor stages are recorded."
        return Verdict(phase=phase, bound=None, gain_us=None, modules=[], summary=summary)
    bound = device if cause == "device" else cause
    sentence = f"{subject} {_BOUND_BY.get(bound, f'{bound}-bound')}"
    if cause != "device":
        sentence += f": {_SPENT[cause]} for {shares[cause]:.0%} of the time"
    if cause == "host" and too_few:
        sentence += ", though so few steps may still be warming up"
    if bound == "device" and not has_kernels:
        sentence = f"{subject} mostly the model's forward pass, whose kernels are not recorded"
    sentences = [f"{sentence}.", *[caveat] * bool(caveat and cause != "device")]
    for other, share in shares.items():
        if other in _SPENT and other != cause and share >= _WORTH_A_WORD:
            sentences.append(_also(other, share, phase, too_few=too_few))
    gain_us, named, advice = gains(modules)
    summary = " ".join([*sentences, advice]).strip()
    return Verdict(phase=phase, bound=bound, gain_us=gain_us, modules=named, summary=summary)


def _also(cause: str, share: float, phase: str | None, *, too_few: bool) -> str:
    if cause == "host" and too_few:
        if phase is None:
            idle = f"The device is idle for {share:.0%} of the time"
            return f"{idle}; without steps, the cause is not known."
        return (
            f"For {share:.0%} of the time, the device waits for the host, "
            "but so few steps may still be warming up."
        )
    return f"For {share:.0%} of the time, {_SPENT[cause]}."


def _of_requests(views: Views) -> list[Verdict]:
    waits = {
        row["part"]: row["mean_us"] for row in request_ledger(views) if row["metric"] == "ttft"
    }
    if not waits:
        return []
    queued = waits.get("queueing", 0) / sum(waits.values())
    if queued > 0.5:
        bound, summary = "queueing", f"Queueing is {queued:.0%} of the time to first token."
    else:
        bound, summary = None, "Only requests are recorded. What bounds a step takes a profile."
    return [Verdict(phase=None, bound=bound, gain_us=None, modules=[], summary=summary)]
