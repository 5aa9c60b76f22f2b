"""How much of each module runs while the host is still launching, so that no step waits for it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferprof.analysis.critical_path.work import NOT_RECORDED, Device, DeviceWork
from inferprof.analysis.findings.run import total
from inferprof.analysis.ledger.breakdown import LAUNCH_LATENCY_NS
from inferprof.capture.database import on_device
from inferprof.capture.lookups import Flags
from inferprof.views import Views, cached_per_reading
from inferprof.views.modules.names import CODE_OF_MODULE, MODULES
from inferprof.views.steps.rows import TimedStep, timed_steps

_LEAST_IDLE_SHARE = 0.05
_MOST_KERNELS = 100_000
"""In the steps of a phase that are looked at."""
# A host that launches nothing for this long while kernels run may be waiting for them unrecorded.
_LONGEST_SILENCE_NS = 1_000_000


class Hidden(NamedTuple):
    shares: dict[str, float]
    """Of each module's time."""
    slack_share: float
    """Of the idle time: the gaps behind those kernels, which slower ones would fill."""


@cached_per_reading
def hidden_by_phase(views: Views) -> dict[str, Hidden]:
    """On the device with the median idle time. A phase in which nothing is hidden is left out."""
    steps: dict[str, dict[Device, list[TimedStep]]] = defaultdict(lambda: defaultdict(list))
    for step in timed_steps(views):
        if step["kernels"] and step["idle_us"] is not None:
            steps[step["phase"]][Device(step["rank"], step["device"])].append(step)
    found = {}
    for phase, by_device in steps.items():
        by_idling = sorted(by_device.items(), key=lambda each: total(each[1], "idle_us"))
        device, own = by_idling[len(by_idling) // 2]
        if total(own, "idle_us") > _LEAST_IDLE_SHARE * total(own, "duration_us"):
            sample = own[:: int(total(own, "kernels")) // _MOST_KERNELS + 1]
            found[phase] = _hidden(views, device, sample)
    return {phase: hidden for phase, hidden in found.items() if hidden.shares}


def _hidden(views: Views, device: Device, steps: Sequence[TimedStep]) -> Hidden:
    where = f"step IN (SELECT unnest({[step['step'] for step in steps]}))"
    work = DeviceWork(views, device, where)
    if (work.launch_ns == NOT_RECORDED).all():
        return Hidden({}, 0)
    is_hidden, slack_ns = _before_late_launches(work)
    ids, codes, durations_ns = views.arrays(
        f"""SELECT id, {CODE_OF_MODULE} AS code, duration_ns FROM kernel_modules
        WHERE {on_device(*device)} AND {where} AND duration_ns > 0"""
    ).values()
    whole_ns = np.bincount(codes, durations_ns)
    hidden_ns = np.bincount(codes, durations_ns * np.isin(ids, work.ids[is_hidden]))
    shares = {MODULES[at]: float(hidden_ns[at] / whole_ns[at]) for at in np.flatnonzero(hidden_ns)}
    return Hidden(shares, min(slack_ns / 1000 / (total(steps, "idle_us") or 1), 1))


def _before_late_launches(work: DeviceWork) -> tuple[Flags, int]:
    """The kernels after which the device runs dry within the step, and how long it then idles.

    Those up to one that the host waits for are not among them.
    """
    dry_ns = np.maximum.accumulate(work.end_ns)[:-1]
    gaps_ns = work.start_ns[1:] - dry_ns
    is_late = (gaps_ns > 0) & (work.launch_ns[1:] > dry_ns - LAUNCH_LATENCY_NS)
    is_silent = np.maximum.accumulate(work.launch_ns)[:-1] < dry_ns - _LONGEST_SILENCE_NS
    is_awaited = np.append((work.step[1:] != work.step[:-1]) | (is_late & is_silent), True)
    is_awaited[work.releases.kernel] = True
    ends = np.flatnonzero(np.append(is_late, False) | is_awaited)
    is_hidden = ~is_awaited[ends[np.searchsorted(ends, np.arange(len(work.ids)))]]
    return is_hidden, int(gaps_ns[is_late & is_hidden[:-1]].sum())
