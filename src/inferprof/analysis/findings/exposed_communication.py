"""Communication that no compute hides."""

from collections import defaultdict
from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.pipeline_bubble import bubble_us
from inferprof.analysis.findings.run import Run, total
from inferprof.analysis.findings.straggler import straggler
from inferprof.text.durations import duration
from inferprof.views.ranks.rows import collective_times, collective_waits, has_several_ranks
from inferprof.views.target.layout import rank_layouts

_SHARE = 0.1


def exposed_communication(run: Run) -> Iterator[Finding]:
    if not run.devices:
        return
    exposed_us = total(run.device_times, "exposed_communication_us") / run.devices
    paired = collective_waits(run.views)
    waiting_us = total(paired, "waited_us") / run.devices if paired else None
    saving_us = exposed_us
    if waiting_us and any(straggler(run)):
        # The waiting is the straggler's to answer for.
        transfer_us = total(run.device_times, "communication_us") / run.devices - waiting_us
        saving_us = min(exposed_us, transfer_us)
    # Waiting for another stage is the pipeline's, and the transfers between stages are small.
    saving_us = min(saving_us, exposed_us - bubble_us(run))
    if saving_us < _SHARE * run.mean_rank_us:
        return
    share = exposed_us / run.mean_rank_us
    detail = f"For {duration(exposed_us)}, {share:.0%} of the time, nothing else ran."
    if between_us := bubble_us(run):
        detail += f" Of that, {duration(between_us)} is part of the pipeline's bubble."
    elif waiting_us is None and has_several_ranks(run.views):
        detail += " Waiting is told from transfer only in calls that two recorded ranks share."
    elif waiting_us is None:
        detail += " Without the other ranks, waiting for them cannot be told from transfer."
    else:
        detail += f" A rank spent {duration(waiting_us)} of its communication waiting for others."
    yield Finding(
        "exposed_communication",
        "Communication is not hidden behind compute",
        detail,
        {"exposed_us": exposed_us, "waiting_us": waiting_us},
        saving_us,
        Command("collectives"),
        _advice(run),
    )


def _advice(run: Run) -> str:
    """Only the sums of tensor parallelism are helped by less of it."""
    exposed_us: dict[str, float] = defaultdict(float)
    for row in collective_times(run.views):
        if not row["between_stages"]:
            exposed_us[row["operation"]] += row["exposed_us"] or 0
    largest = max(exposed_us, key=exposed_us.__getitem__, default="other")
    if largest in ("dispatch", "combine", "all_to_all"):
        return "exposed_experts"
    layouts = rank_layouts(run.views).values()
    may_be_tp = any(each.assumed or each.layout.tp > 1 for each in layouts)
    is_transfer = largest in ("send_recv", "broadcast")
    return "exposed_communication" if may_be_tp and not is_transfer else "exposed_transfers"
