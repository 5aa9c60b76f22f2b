"""Sampling or detokenizing takes long enough to hold up the model."""

import re
from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.ledger.accounts import Kind
from inferprof.text.durations import duration

_SHARE = 0.15
# These match the host's stages, and also the kernel class `sampling`.
_NAMES = {
    "sampling": re.compile(r"(?i)(?<![a-z])sampl"),
    "detokenizing": re.compile(r"(?i)detokeni[sz]"),
}


def is_token_stage(name: str | None) -> bool:
    return any(pattern.search(name or "") for pattern in _NAMES.values())


def token_stages(run: Run) -> Iterator[Finding]:
    for work, pattern in _NAMES.items():
        rows = [row for row in run.ledger if pattern.search(row["name"] or "")]
        if (total_us := total(rows)) < _SHARE * run.mean_rank_us:
            continue
        host_us = total([row for row in rows if row["kind"] in (Kind.IDLE, Kind.STAGE)])
        on_host = host_us > total_us / 2
        yield Finding(
            f"slow_{work}",
            f"{work.capitalize()} is slow",
            f"It takes {total_us / run.mean_rank_us:.0%} of step time, {duration(total_us)}, "
            f"mostly {'on the host' if on_host else 'in kernels'}.",
            {"host_us": host_us, "kernels_us": total_us - host_us},
            total_us,
            Command("split") if on_host else Command("ops", {"filter": ["class==sampling"]}),
        )
