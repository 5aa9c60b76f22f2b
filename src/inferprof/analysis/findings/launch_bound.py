"""Kernels are so short that the gaps between them count, even with the host ahead."""

from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.ledger.accounts import ALREADY_LAUNCHED, Kind
from inferprof.text.durations import duration

_SHARE = 0.15
# Longer gaps are waits for something else, such as another stream or rank.
_LONGEST_MEAN_GAP_US = 50


def launch_bound(run: Run) -> Iterator[Finding]:
    gaps_us = total([row for row in run.rows_of(Kind.IDLE) if row["name"] == ALREADY_LAUNCHED])
    if gaps_us < _SHARE * run.mean_rank_us:
        return
    kernels = total(run.device_steps, "kernels") / run.devices
    if gaps_us <= _LONGEST_MEAN_GAP_US * kernels:
        yield Finding(
            "launch_bound",
            "Steps are launch-bound",
            f"The gaps before {kernels:,.0f} kernels that were launched in time add up to "
            f"{duration(gaps_us)}, or {duration(gaps_us / kernels)} each.",
            {"kernels": kernels, "gaps_us": gaps_us},
            gaps_us,
            Command("ops", {"sort": "count"}),
        )
