"""Findings: what to fix first. Each rule is a function from a run to what it finds there."""

from typing import Any

from inferprof.analysis.findings.advice import action, command
from inferprof.analysis.findings.base import Finding, Rule
from inferprof.analysis.findings.decode_stalled import decode_stalled
from inferprof.analysis.findings.exposed_communication import exposed_communication
from inferprof.analysis.findings.host_bound import host_bound
from inferprof.analysis.findings.kv_pressure import kv_pressure
from inferprof.analysis.findings.launch_bound import launch_bound
from inferprof.analysis.findings.matmuls import matmuls
from inferprof.analysis.findings.needless_kernels import ai_cpu, conversions
from inferprof.analysis.findings.outliers import outliers
from inferprof.analysis.findings.queueing import queueing
from inferprof.analysis.findings.run import Run
from inferprof.analysis.findings.slow_operator import slow_operator
from inferprof.analysis.findings.small_batches import small_batches
from inferprof.analysis.findings.straggler import straggler
from inferprof.analysis.findings.token_stages import token_stages
from inferprof.analysis.notices import Notice, note
from inferprof.capture.store import Capture, setup_free

_RULES: tuple[Rule, ...] = (
    *(decode_stalled, queueing, straggler, exposed_communication),
    *(matmuls, slow_operator, conversions, ai_cpu),
)
# Lost events look like gaps, and lost members of a batch like requests left waiting.
_RULES_FOR_WHOLE_CAPTURES: tuple[Rule, ...] = (
    *(host_bound, launch_bound, token_stages, outliers, small_batches, kv_pressure),
)
_TOLERATED_LOSS_SHARE = 0.001
_LEAST_SAVING_SHARE = 0.005


def findings(capture: Capture) -> list[dict[str, Any]]:
    """The largest saving first. Use it through `capture.once`."""
    run = Run(capture)
    if not run.whole_us:
        return []
    rules = _RULES if capture.once(_is_incomplete) else _RULES + _RULES_FOR_WHOLE_CAPTURES
    rows = [_row(run, finding) for rule in rules for finding in rule(run)]
    rows.sort(key=lambda row: -row["saving_us"])
    return [row for row in rows if row["saving_share"] >= _LEAST_SAVING_SHARE]


def finding_notices(capture: Capture) -> list[Notice]:
    message = "Events are missing, so findings that rest on gaps or on batch sizes are withheld."
    return [note("findings_withheld", message)] * capture.once(_is_incomplete)


@setup_free
def _is_incomplete(capture: Capture) -> bool:
    return bool(
        capture.value(
            f"""SELECT bool_or(code = 'file_cut')
                OR sum(count) FILTER (code IN ('events_lost', 'rows_lost'))
                    > {_TOLERATED_LOSS_SHARE} * ((SELECT count(*) FROM kernels)
                        + (SELECT count(*) FROM spans))
            FROM notices"""
        )
    )


def _row(run: Run, finding: Finding) -> dict[str, Any]:
    # Kernels that overlap can add up to more than the time there is.
    saving_us = min(finding.saving_us, run.whole_us)
    return {
        "id": finding.id,
        "title": finding.title,
        "detail": finding.detail,
        "evidence": dict(finding.evidence),
        "saving_us": saving_us,
        "saving_share": saving_us / run.whole_us,
        "action": action(run.capture, finding.id),
        "command": command(run.capture, finding.view),
        "view": {"name": finding.view.name, "selectors": dict(finding.view.selectors)},
    }
