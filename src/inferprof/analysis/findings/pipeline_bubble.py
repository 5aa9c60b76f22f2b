"""Pipeline stages wait for each other."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run
from inferprof.text.durations import duration
from inferprof.views.ranks.rows import collective_times
from inferprof.views.target.layout import rank_layouts

_SHARE = 0.05


def pipeline_bubble(run: Run) -> Iterator[Finding]:
    if (waited_us := bubble_us(run)) < _SHARE * run.mean_rank_us:
        return
    by_rank = _by_rank_us(run)
    worst = max(by_rank, key=by_rank.__getitem__)
    own = rank_layouts(run.views)[worst]
    yield Finding(
        "pipeline_bubble",
        "Pipeline stages wait for each other",
        f"A rank spends {duration(waited_us)}, {waited_us / run.mean_rank_us:.0%} of the time, "
        f"in this bubble. Rank {worst}, in stage {own.stage}, waits longest: "
        f"{duration(by_rank[worst])}.",
        {"bubble_us": waited_us, "rank": worst, "stage": own.stage, "worst_us": by_rank[worst]},
        waited_us,
        Command("collectives"),
    )


def bubble_us(run: Run) -> float:
    """The mean over the ranks of pipelines."""
    return fmean(_by_rank_us(run).values() or [0])


def _by_rank_us(run: Run) -> dict[int, float]:
    """Both ends of a send may be waiting, so all but what its bytes need counts."""
    found: dict[int, float] = defaultdict(float)
    if any(each.layout.pp > 1 for each in rank_layouts(run.views).values()):
        for row in collective_times(run.views):
            if row["between_stages"] and (row["phase"] or not run.device_steps):
                unneeded_us = max((row["exposed_us"] or 0) - (row["reachable_us"] or 0), 0)
                is_send = row["operation"] == "send_recv"
                found[row["rank"]] += unneeded_us if is_send else row["stalled_us"]
    return found
