"""A capture's steps, each with its batch and its time by module."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from inferprof.analysis.whatif.host_times import followed_steps, host_stages_us
from inferprof.analysis.whatif.rounding import with_rounded_contexts
from inferprof.errors import InputError
from inferprof.limits.model import Batch, Requests
from inferprof.views import Views, cached_per_model, cached_per_reading
from inferprof.views.modules.names import CODE_OF_MODULE, MODULES
from inferprof.views.ranks.groups import GROUP_MEANS
from inferprof.views.steps.batches import batch_of, has_lengths
from inferprof.views.steps.host_bound import host_bound_starts
from inferprof.views.steps.rows import timed_steps

IDLE = "idle"
"""The part of a step in which no kernel runs."""
WHOLE = "step"
"""A step whose kernels are not recorded, less the host's stages, which count as IDLE."""
WAITS = (IDLE, "communication")
"""The modules in which a pipeline's stage waits for the others."""
_MOST_STEPS_APART = 2000
Times = dict[str, float]


class MeasuredStep(NamedTuple):
    rank: int
    phase: str
    batch: Batch | None
    has_lengths: bool
    times_us: Times
    exposed_share: float
    """The time in which kernels ran, over the sum of their times. Overlap brings it under 1."""
    mean_tokens: float | None = None
    """Of the data-parallel groups that shared their experts in this step."""
    repeats: int = 1
    """Of how many steps it is the mean."""
    medians_us: Times | None = None
    """Of those steps, if they are several."""
    host_bound: bool = False
    """Whether it took as long as the host's launches. All its time then counts as IDLE."""
    lacks_gap: bool = False
    """Whether it ends with its last kernel, as no step follows at once. Its IDLE is then short."""

    @property
    def usual_us(self) -> Times:
        """Without the rare slow steps that a mean has."""
        return self.medians_us or self.times_us

    def length_us(self, times_us: Times) -> float:
        """With these times of its modules, which overlap as they did."""
        idle_us = times_us.get(IDLE, 0)
        return idle_us + self.exposed_share * (sum(times_us.values()) - idle_us)

    def undivided(self) -> "MeasuredStep":
        """Without kernels, with the host's stages back in WHOLE."""
        if WHOLE not in self.times_us:
            return self
        medians_us = self.medians_us and {WHOLE: sum(self.medians_us.values())}
        return self._replace(times_us={WHOLE: sum(self.times_us.values())}, medians_us=medians_us)

    def working_us(self, times_us: Times) -> float:
        return self.length_us(times_us | dict.fromkeys(WAITS, 0.0))


def measured_steps(views: Views) -> list[MeasuredStep]:
    """Among very many, those of nearly the same contexts are merged."""
    return _beside_other_groups(views) if views.value(GROUP_MEANS) is not None else _alone(views)


@cached_per_reading
def _alone(views: Views) -> list[MeasuredStep]:
    return _measured(views, {})


@cached_per_model
def _beside_other_groups(views: Views) -> list[MeasuredStep]:
    rows = views.table(GROUP_MEANS).rows()
    return _measured(views, {(rank, step): tokens for rank, step, tokens in rows})


def _measured(views: Views, means: Mapping[tuple[int, int], float]) -> list[MeasuredStep]:
    modules = _times_by_module(views) if views.capture.has_files("kernels") else {}
    found, host_bound = [], host_bound_starts(views)
    followed = followed_steps(timed_steps(views)) if modules else set()
    hosts_us = {} if modules else host_stages_us(views)
    for place, step in enumerate(timed_steps(views)):
        times_us = modules.get((step["rank"], step["device"], step["step"]))
        waits = (step["rank"], step["step"]) in host_bound
        if not (length_us := step["measured_us"]) or (modules and not times_us and not waits):
            continue
        exposed_share, lacks_gap = 1.0, False
        if times_us:
            summed_us = sum(times_us.values())
            busy_us = min(step["busy_us"] or summed_us, length_us)
            exposed_share = busy_us / summed_us if summed_us else 1
            times_us[IDLE] = length_us - busy_us
            lacks_gap = (step["rank"], step["device"], step["step"]) not in followed
        elif waits:
            times_us = {IDLE: length_us}
        elif 0 < (host_us := hosts_us.get(place, 0)) < length_us:
            times_us = {WHOLE: length_us - host_us, IDLE: host_us}
        else:
            times_us = {WHOLE: length_us}
        facts = (step["rank"], step["phase"], batch_of(step), has_lengths(step))
        mean = means.get((step["rank"], step["step"]))
        found.append(
            MeasuredStep(
                *facts, times_us, exposed_share, mean, host_bound=waits, lacks_gap=lacks_gap
            )
        )
    if not found:
        raise InputError(
            "The capture has no timed steps to change. "
            "If it has requests, `inferprof predict --requests PATH` takes them as its load."
        )
    return _merged(found) if len(found) > _MOST_STEPS_APART else found


def _times_by_module(views: Views) -> dict[tuple[int, int | None, int], Times]:
    """By rank, device and step."""
    found = views.arrays(
        f"""SELECT rank, device, step, {CODE_OF_MODULE} AS code, duration_ns / 1000 AS us
        FROM module_times WHERE step NOT NULL"""
    )
    modules: dict[tuple[int, int | None, int], Times] = defaultdict(dict)
    ranks, devices, steps, codes, times_us = (each.tolist() for each in found.values())
    for key, code, time_us in zip(
        zip(ranks, devices, steps, strict=True), codes, times_us, strict=True
    ):
        modules[key][MODULES[code]] = time_us
    return modules


def repeated(steps: Iterable[MeasuredStep]) -> list[MeasuredStep]:
    """Each as often as it ran, for a mean or a median."""
    return [step for step in steps for _ in range(step.repeats)]


def _merged(steps: Sequence[MeasuredStep]) -> list[MeasuredStep]:
    alike = defaultdict(list)
    for step in steps:
        batch = step.batch and with_rounded_contexts(step.batch)
        kind = step.rank, step.phase, step.has_lengths, step.mean_tokens, frozenset(step.times_us)
        alike[batch, kind].append(step)
    return [_mean(group) for group in alike.values()]


def _mean(steps: Sequence[MeasuredStep]) -> MeasuredStep:
    each_us = {name: [step.times_us[name] for step in steps] for name in steps[0].times_us}
    times_us = {name: fmean(own) for name, own in each_us.items()}
    medians_us = {name: median(own) for name, own in each_us.items()} if len(steps) > 1 else None
    idle_us = times_us.get(IDLE, 0)
    busy_us = fmean(step.length_us(step.times_us) for step in steps) - idle_us
    summed_us = sum(time_us for name, time_us in times_us.items() if name != IDLE)
    exposed_share = busy_us / summed_us if summed_us else 1
    if batch := steps[0].batch:
        requests, tokens, *_ = batch.decode
        kv_tokens = fmean(step.batch.decode.kv_tokens for step in steps if step.batch)
        batch = batch._replace(decode=Requests.alike(requests, tokens, kv_tokens))
    return steps[0]._replace(
        batch=batch,
        times_us=times_us,
        exposed_share=exposed_share,
        repeats=len(steps),
        medians_us=medians_us,
        lacks_gap=all(step.lacks_gap for step in steps),
    )
