"""A pipeline's stages wait for each other, so a change to one moves the waits of all."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from statistics import fmean

from inferprof.analysis.whatif.changed import ChangedRank
from inferprof.analysis.whatif.measured import IDLE, WAITS, WHOLE, MeasuredStep, Times
from inferprof.analysis.whatif.speedups import Factors, sped

_SLACK = 0.1
"""Of a step's length. Stages' mean steps do not fit together exactly, as at a recording's ends."""
_TICK_US = 1e-3
Changed = tuple[MeasuredStep, Times]


def changed_steps(
    ranks: Sequence[ChangedRank], factors: Factors, in_flight: int
) -> Iterator[Changed]:
    """Each step with its new times. A pipeline has at least `in_flight` batches."""
    phases: dict[str, dict[int, list[Changed]]] = defaultdict(lambda: defaultdict(list))
    for rank in ranks:
        for step in rank.measured.steps:
            times_us = sped(step.phase, rank.changed(step), factors)
            phases[step.phase][rank.measured.stage].append((step, times_us))
    for by_stage in phases.values():
        stages = list(by_stage.values())
        if len(stages) == 1 or any(WHOLE in own[0][1] for own in stages):
            yield from (each for own in stages for each in own)
        else:
            yield from _with_new_waits(stages, factors, in_flight)


def _with_new_waits(
    stages: Sequence[Sequence[Changed]], factors: Factors, in_flight: int
) -> Iterator[Changed]:
    """Each batch passes through all stages, and a stage works on one at a time."""
    lengths_us = [_mean(own, lambda step, _: step.length_us(step.times_us)) for own in stages]
    old = [_mean(own, lambda step, _: step.working_us(step.times_us)) for own in stages]
    new = [_mean(own, MeasuredStep.working_us) for own in stages]
    in_flight = max(in_flight, ceil(sum(old) / max(lengths_us) - _SLACK))
    old_pace_us, new_pace_us = (max(*each, sum(each) / in_flight) for each in (old, new))
    for own, length_us, old_us, new_us in zip(stages, lengths_us, old, new, strict=True):
        waited_us = length_us - old_us
        wait_us = max(length_us + new_pace_us - old_pace_us - new_us, 0)
        for step, times_us in own:
            waits_us = {name: step.times_us[name] for name in WAITS if name in step.times_us}
            if waited_us > _TICK_US:
                waits_us = {name: us * wait_us / waited_us for name, us in waits_us.items()}
            else:
                waits_us[IDLE] = wait_us
            yield step, times_us | sped(step.phase, waits_us, factors)


def _mean(steps: Sequence[Changed], figure: Callable[[MeasuredStep, Times], float]) -> float:
    return fmean([figure(*each) for each in steps], [step.repeats for step, _ in steps])
