"""Communication that no compute hides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.pipeline_bubble import bubble_us
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.findings.straggler import straggler
from inferprof.text.durations import duration
from inferprof.views.ranks.partial import partly_paired
from inferprof.views.ranks.rows import (
    CollectiveTimes,
    collective_times,
    collective_waits,
    has_several_ranks,
)
from inferprof.views.target.layout import rank_layouts

_SHARE = 0.1


def exposed_communication(run: Run) -> Iterator[Finding]:
    if not run.devices:
        return
    exposed_us = total(run.device_times, "exposed_communication_us") / run.devices
    saving_us, has_straggler = exposed_us, any(straggler(run))
    if has_straggler:
        # The waiting is the straggler's to answer for.
        waited_us = total(collective_waits(run.views), "waited_us")
        transfer_us = (total(run.device_times, "communication_us") - waited_us) / run.devices
        saving_us = min(exposed_us, transfer_us)
    # Waiting for another stage is the pipeline's, and the transfers between stages are small.
    saving_us = min(saving_us, exposed_us - bubble_us(run))
    if saving_us < _SHARE * run.mean_rank_us:
        return
    calls = [row for row in collective_times(run.views) if not row["between_stages"]]
    paired = [row for row in calls if (row["ranks"] or 0) > 1]
    waiting_us = total(paired, "wait_us") / run.devices if paired else None
    advice = _advice(run, calls)
    share = exposed_us / run.mean_rank_us
    detail = f"For {duration(exposed_us)}, {share:.0%} of the time, nothing else ran."
    if between_us := bubble_us(run):
        detail += f" Of that, {duration(between_us)} is part of the pipeline's bubble."
    elif waiting_us is None and has_several_ranks(run.views):
        detail += " Waiting is told from transfer only in calls that two recorded ranks share."
    elif waiting_us is None:
        detail += " Without the other ranks, waiting for them cannot be told from transfer."
    elif 2 * total(partly_paired(run.views)) > total(paired):
        detail += (
            f" A rank spent {duration(waiting_us)} of its communication waiting for recorded "
            "ranks. The rest may be transfer, or waiting for the ranks that are not recorded."
        )
        advice = "exposed_in_part"
    else:
        detail += f" A rank spent {duration(waiting_us)} of its communication waiting for others."
        is_mostly_waiting = 2 * total(paired, "wait_us") > total(calls)
        if is_mostly_waiting and not has_straggler and advice != "exposed_experts":
            advice = "exposed_waiting"
    yield Finding(
        "exposed_communication",
        "Communication is not hidden behind compute",
        detail,
        {"exposed_us": exposed_us, "waiting_us": waiting_us},
        saving_us,
        Command("collectives"),
        advice,
    )


def _advice(run: Run, calls: Sequence[CollectiveTimes]) -> str:
    """Only the sums of tensor parallelism are helped by less of it."""
    exposed_us: dict[str, float] = defaultdict(float)
    for row in calls:
        exposed_us[row["operation"]] += row["exposed_us"] or 0
    largest = max(exposed_us, key=exposed_us.__getitem__, default="other")
    if largest in ("dispatch", "combine", "all_to_all"):
        return "exposed_experts"
    layouts = rank_layouts(run.views).values()
    may_be_tp = any(each.assumed or each.layout.tp > 1 for each in layouts)
    is_transfer = largest in ("send_recv", "broadcast")
    return "exposed_communication" if may_be_tp and not is_transfer else "exposed_transfers"
