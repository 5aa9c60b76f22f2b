"""Findings: what to fix first. Each rule is a function from a run to what it finds there."""

from typing import Any, TypedDict

from inferprof.analysis.findings.advice import action, checked_against, command
from inferprof.analysis.findings.base import Finding, Rule
from inferprof.analysis.findings.decode_stalled import decode_stalled
from inferprof.analysis.findings.exposed_communication import exposed_communication
from inferprof.analysis.findings.exposed_copies import exposed_copies
from inferprof.analysis.findings.host_bound import host_bound
from inferprof.analysis.findings.host_bound_steps import host_bound_steps
from inferprof.analysis.findings.kv_pressure import kv_pressure
from inferprof.analysis.findings.launch_bound import launch_bound
from inferprof.analysis.findings.matmuls import matmuls
from inferprof.analysis.findings.needless_kernels import ai_cpu, conversions
from inferprof.analysis.findings.outliers import outliers
from inferprof.analysis.findings.outside_engine import outside_engine
from inferprof.analysis.findings.pipeline_bubble import pipeline_bubble
from inferprof.analysis.findings.queueing import queueing
from inferprof.analysis.findings.run import Run
from inferprof.analysis.findings.slow_link import slow_link
from inferprof.analysis.findings.slow_modules import slow_modules
from inferprof.analysis.findings.slow_operator import slow_operator
from inferprof.analysis.findings.small_batches import small_batches
from inferprof.analysis.findings.straggler import straggler
from inferprof.analysis.findings.tiny_kernels import tiny_kernels
from inferprof.analysis.findings.token_stages import token_stages
from inferprof.analysis.findings.uneven_ranks import uneven_experts, uneven_groups
from inferprof.analysis.modules.notices import misnamed_notices
from inferprof.capture.notices import Notice, note
from inferprof.views import Views, cached_per_capture, per_target

_RULES: tuple[Rule, ...] = (
    *(pipeline_bubble, uneven_experts, uneven_groups, slow_link),
    *(decode_stalled, queueing, straggler, exposed_communication),
    *(exposed_copies, slow_modules, host_bound_steps, outside_engine),
)
# These go by kernels' names, so they are wrong where the profiler has mixed those up.
_RULES_FOR_SOUND_NAMES: tuple[Rule, ...] = (
    matmuls,
    slow_operator,
    tiny_kernels,
    conversions,
    ai_cpu,
)
# Lost events look like gaps, and lost members of a batch like requests left waiting.
_RULES_FOR_WHOLE_CAPTURES: tuple[Rule, ...] = (
    *(host_bound, launch_bound, token_stages, outliers, small_batches, kv_pressure),
)
# Their times are also in the ledger, and have the same share there.
_RULES_OF_THE_MEAN_RANK: tuple[Rule, ...] = (
    *(host_bound, host_bound_steps, launch_bound, token_stages),
    *(exposed_communication, exposed_copies, pipeline_bubble),
)
# These go through every step, and no chip, model or layout changes what they find.
_RULES_WITHOUT_TARGET: tuple[Rule, ...] = (decode_stalled, exposed_copies, kv_pressure, outliers)
_TOLERATED_LOSS_SHARE = 0.001
_LEAST_SAVING_SHARE = 0.005


class FindingRow(TypedDict):
    id: str
    title: str
    detail: str
    evidence: dict[str, Any]
    saving_us: float
    saving_share: float
    action: str
    checked_against: str | None
    command: str
    view: dict[str, Any]
    """The command's name and selectors, from which the viewer makes a link."""


@per_target
def findings(views: Views) -> list[FindingRow]:
    """The largest saving first."""
    run = Run(views)
    if not run.whole_us:
        return []
    rules = _RULES if _is_incomplete(views) else _RULES + _RULES_FOR_WHOLE_CAPTURES
    rules += () if misnamed_notices(views) else _RULES_FOR_SOUND_NAMES
    known = _found_without_target(views)
    rows = [
        _row(run, rule, finding)
        for rule in rules
        for finding in (known[rule] if rule in known else rule(run))
    ]
    rows.sort(key=lambda row: -row["saving_us"])
    return [row for row in rows if row["saving_share"] >= _LEAST_SAVING_SHARE]


def finding_notices(views: Views) -> list[Notice]:
    message = "Events are missing, so findings that rest on gaps or on batch sizes are withheld."
    notices = [note("findings_withheld", message)] * _is_incomplete(views)
    if (servers := views.value("SELECT count(DISTINCT instance) FROM devices")) > 1:
        message = (
            f"Most findings are about the mean device of all {servers} servers, so a fault in few "
            "of them counts less or is missed. Open one server's files alone for its findings."
        )
        notices.append(note("findings_averaged", message, servers))
    return notices


@cached_per_capture
def _found_without_target(views: Views) -> dict[Rule, list[Finding]]:
    run = Run(views)
    return {rule: list(rule(run)) for rule in _RULES_WITHOUT_TARGET}


@cached_per_capture
def _is_incomplete(views: Views) -> bool:
    return bool(
        views.value(
            f"""SELECT bool_or(code = 'file_cut')
                OR sum(count) FILTER (code IN ('events_lost', 'rows_lost'))
                    > {_TOLERATED_LOSS_SHARE} * ((SELECT count(*) FROM kernels)
                        + (SELECT count(*) FROM spans))
            FROM notices"""
        )
    )


def _row(run: Run, rule: Rule, finding: Finding) -> FindingRow:
    whole_us = run.mean_rank_us if rule in _RULES_OF_THE_MEAN_RANK else run.whole_us
    # Kernels that overlap can add up to more than the time there is.
    saving_us = min(finding.saving_us, whole_us)
    return {
        "id": finding.id,
        "title": finding.title,
        "detail": finding.detail,
        "evidence": dict(finding.evidence),
        "saving_us": saving_us,
        "saving_share": saving_us / whole_us,
        "action": action(run.views, finding.advice or finding.id),
        "checked_against": checked_against(run.views, finding.advice or finding.id),
        "command": command(run.views, finding.command),
        "view": {"name": finding.command.name, "selectors": dict(finding.command.selectors)},
    }
