"""How much of each module runs while the host is still launching, so that no step waits for it."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from math import log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.analysis.critical_path.work import NOT_RECORDED, Device, DeviceWork
from inferprof.analysis.findings.run import total
from inferprof.analysis.ledger.breakdown import LAUNCH_LATENCY_NS
from inferprof.capture.database import on_device
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags
from inferprof.views import Views, cached_per_reading
from inferprof.views.modules.names import CODE_OF_MODULE, MODULES
from inferprof.views.steps.rows import TimedStep, timed_steps

_IDLE_SHARES = (0.05, 0.15, 0.4)
"""They divide steps into kinds. In those under the first, the host is taken to be ahead."""
_MOST_STEPS, _MOST_KERNELS = 8, 20_000
"""That are looked at, of one kind."""
_PLACES = (0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1)
"""Shares of the gaps that lie between a kernel and the host's next wait."""
# A host that launches nothing for this long while kernels run may be waiting for them unrecorded.
_LONGEST_SILENCE_NS = 1_000_000
_BLOCKING_SHARE = 0.9
_DEEPEST_QUEUE = 500
"""In kernels. CUDA's queue holds about twice as many, and a full one holds each launch up."""


class StepKind(NamedTuple):
    phase: str
    size: int
    idling: int

    @classmethod
    def of(cls, phase: str, tokens: int, idle_share: float) -> "StepKind":
        return cls(phase, round(2 * log2(tokens or 1)), bisect(_IDLE_SHARES, idle_share))


class Place(NamedTuple):
    """Where a device that has fallen behind may have last caught up with the host."""

    shares_before: dict[str, float]
    """Of each module's time. However those kernels change, the step does not."""
    gaps_after: float
    """As a share of the idle time. The later kernels fill them before the step grows."""


class Hidden(NamedTuple):
    steps: int
    places: list[Place]
    """The last in the step comes first. Without any, the host waits for every kernel."""
    launching_us: float = 0
    """What the host takes for a mean step's launches, however quick the kernels are."""


@cached_per_reading
def hidden_by_kind(views: Views) -> dict[StepKind, Hidden]:
    """Each kind is measured on the first device that has such steps."""
    alike: dict[StepKind, list[TimedStep]] = defaultdict(list)
    for step in timed_steps(views):
        if step["kernels"] and step["duration_us"] and step["idle_us"] is not None:
            tokens = (step["prefill_tokens"] or 0) + (step["decode_tokens"] or 0)
            idle_share = step["idle_us"] / step["duration_us"]
            alike[StepKind.of(step["phase"], tokens, idle_share)].append(step)
    samples: dict[Device, dict[StepKind, list[TimedStep]]] = defaultdict(dict)
    for kind, steps in alike.items():
        device = Device(steps[0]["rank"], steps[0]["device"])
        own = [step for step in steps if (step["rank"], step["device"]) == device]
        apart = max((len(own) - 1) // _MOST_STEPS, total(own, "kernels") // _MOST_KERNELS)
        samples[device][kind] = own[:: int(apart) + 1]
    found = dict(each for device in samples.items() for each in _measured(views, *device))
    return {kind: Hidden(len(steps), *found.get(kind, ([], 0))) for kind, steps in alike.items()}


def _measured(
    views: Views, device: Device, samples: dict[StepKind, list[TimedStep]]
) -> Iterator[tuple[StepKind, tuple[list[Place], float]]]:
    # A wait for the step before shows only beside that step's kernels.
    loaded = {s["step"] - back for own in samples.values() for s in own for back in (0, 1)}
    where = f"step IN (SELECT unnest({sorted(loaded)}))"
    work = DeviceWork(views, device, where)
    if (work.launch_ns == NOT_RECORDED).all() or _launches_block(views, work):
        return
    codes, gaps_ns, behind = _modules(views, work, where), *_late_launches(work)
    lengths_ns, launching_ns = work.end_ns - work.start_ns, _launching_ns(work)
    for kind, steps in samples.items():
        own = np.isin(work.step, [step["step"] for step in steps])
        idle_ns = 1000 * total(steps, "idle_us")
        places = [
            Place(
                _shares(codes[own], lengths_ns[own], behind[own] > place),
                float(min(gaps_ns[own & (behind <= place)].sum() / idle_ns, 1)),
            )
            for place in _PLACES
            if kind.idling
        ]
        hiding = places if places and places[0].shares_before else []
        yield kind, (hiding, float(launching_ns[own].sum()) / 1000 / len(steps))


def _launches_block(views: Views, work: DeviceWork) -> bool:
    """As with CUDA_LAUNCH_BLOCKING, where each call returns only after its kernel."""
    share = views.value(
        f"""SELECT avg((call.start_ns + call.duration_ns >= end_ns)::INT)
        FROM (SELECT launch_id AS id, start_ns + duration_ns AS end_ns {work.query})
        JOIN (FROM spans WHERE rank = {work.device.rank} AND category = 'api') AS call USING (id)"""
    )
    return bool((share or 0) > _BLOCKING_SHARE)


def _modules(views: Views, work: DeviceWork, where: str) -> Integers:
    ids, codes = views.arrays(
        f"""SELECT id, {CODE_OF_MODULE} AS code FROM kernel_modules
        WHERE {on_device(*work.device)} AND {where} ORDER BY id"""
    ).values()
    return np.asarray(codes[np.searchsorted(ids, work.ids)], np.int64)


def _late_launches(work: DeviceWork) -> tuple[Integers, NDArray[np.float64]]:
    """For each kernel: the gap after it, if the next launch came late although the host was not
    waiting; and the share of such gaps between two waits that lies behind it.
    """
    dry_ns = np.maximum.accumulate(work.end_ns)[:-1]
    is_late = work.launch_ns[1:] > dry_ns - LAUNCH_LATENCY_NS
    is_silent = np.maximum.accumulate(work.launch_ns)[:-1] < dry_ns - _LONGEST_SILENCE_NS
    is_awaited = np.append((work.step[1:] != work.step[:-1]) | (is_late & is_silent), True)
    is_awaited[work.releases.kernel] = True
    gaps_ns = np.append(np.maximum(work.start_ns[1:] - dry_ns, 0) * is_late, 0) * ~is_awaited
    stretch = np.cumsum(is_awaited) - is_awaited
    all_ns = np.bincount(stretch, gaps_ns)
    behind_ns = np.cumsum(all_ns)[stretch] - (np.cumsum(gaps_ns) - gaps_ns)
    return gaps_ns, behind_ns / np.maximum(all_ns, 1)[stretch]


def _launching_ns(work: DeviceWork) -> Integers:
    """For each kernel: the time since its step's last launch, unless the host may have waited."""
    order = np.flatnonzero(work.launch_ns != NOT_RECORDED)
    order = order[np.argsort(work.launch_ns[order], kind="stable")]
    launch_ns, later = work.launch_ns[order], order[1:]
    apart_ns = np.diff(launch_ns)
    waited = np.diff(np.searchsorted(np.sort(work.releases.time_ns), launch_ns, "right")) > 0
    _, step = np.unique(work.step, return_inverse=True)
    mean_ns = np.bincount(step, work.end_ns - work.start_ns) / np.bincount(step)
    queued = (work.start_ns[later] - launch_ns[1:]) / np.maximum(mean_ns[step[later]], 1)
    is_own = (np.diff(work.step[order]) == 0) & ~waited & (queued < _DEEPEST_QUEUE)
    found_ns = np.zeros(len(work.ids), np.int64)
    found_ns[later] = apart_ns * (is_own & (apart_ns < _LONGEST_SILENCE_NS))
    return found_ns


def _shares(codes: Integers, lengths_ns: Integers, chosen: Flags) -> dict[str, float]:
    whole_ns, part_ns = (np.bincount(codes, each) for each in (lengths_ns, lengths_ns * chosen))
    return {MODULES[at]: float(part_ns[at] / whole_ns[at]) for at in np.flatnonzero(part_ns)}
