"""Pipeline stages wait for each other."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.ledger.accounts import OTHER_STAGE, Account, Kind
from inferprof.analysis.ledger.breakdown import Breakdown
from inferprof.analysis.ledger.steps import device_steps
from inferprof.text.durations import duration
from inferprof.views.ranks.rows import CollectiveTimes, collective_times
from inferprof.views.target.layout import rank_layouts

_SHARE = 0.05


def pipeline_bubble(run: Run) -> Iterator[Finding]:
    by_rank = _by_rank_us(run)
    # Stages may hand over without a kernel.
    for steps in device_steps(run.views):
        if isinstance(steps.filled, Breakdown):
            idle_ns = dict(steps.filled.other_ns)[Account(Kind.IDLE, OTHER_STAGE)]
            if idle_us := float(idle_ns.sum()) / 1000:
                by_rank[steps.rank] = by_rank.get(steps.rank, 0) + idle_us
    if not by_rank or (waited_us := fmean(by_rank.values())) < _SHARE * run.mean_rank_us:
        return
    worst = max(by_rank, key=by_rank.__getitem__)
    own = rank_layouts(run.views)[worst]
    yield Finding(
        "pipeline_bubble",
        "Pipeline stages wait for each other",
        f"A rank spends {duration(waited_us)}, {waited_us / run.mean_rank_us:.0%} of the time, "
        f"in this bubble. Rank {worst}, in stage {own.stage}, waits longest: "
        f"{duration(by_rank[worst])}.{_doubts(run)}",
        {"bubble_us": waited_us, "rank": worst, "stage": own.stage, "worst_us": by_rank[worst]},
        waited_us,
        Command("collectives"),
    )


def _doubts(run: Run) -> str:
    text = ""
    if _sends(run) and not paired_sends(run):
        text += " Most sends are not seen at both ends, so a slow link would look the same."
    idle = run.rows_of(Kind.IDLE)
    share = total(idle) / run.mean_rank_us
    if share >= _SHARE and all(row["name"] != OTHER_STAGE for row in idle):
        text += f" The {share:.0%} of the time in which a rank is idle may be bubble too."
    return text


def _sends(run: Run) -> list[CollectiveTimes]:
    rows = collective_times(run.views)
    return [row for row in rows if row["between_stages"] and row["operation"] == "send_recv"]


def paired_sends(run: Run) -> list[CollectiveTimes]:
    """Those whose transfer can be told from waiting. If few are paired, that may be by chance."""
    sends = _sends(run)
    paired = [row for row in sends if row["ranks"]]
    return paired if 2 * total(paired, "count") > total(sends, "count") else []


def bubble_us(run: Run) -> float:
    """The part that is spent in communication kernels, on the mean rank of pipelines."""
    return fmean(_by_rank_us(run).values() or [0])


def _by_rank_us(run: Run) -> dict[int, float]:
    """Of a send whose transfer is not known, all but what its bytes need counts."""
    found: dict[int, float] = defaultdict(float)
    if any(each.layout.pp > 1 for each in rank_layouts(run.views).values()):
        paired = paired_sends(run)
        for row in collective_times(run.views):
            if row["between_stages"] and (row["phase"] or not run.device_steps):
                unneeded_us = max((row["exposed_us"] or 0) - (row["reachable_us"] or 0), 0)
                unpaired = row["operation"] == "send_recv" and not (paired and row["ranks"])
                found[row["rank"]] += unneeded_us if unpaired else row["stalled_us"]
    return found
