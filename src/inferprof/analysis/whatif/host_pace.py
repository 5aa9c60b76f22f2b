"""Steps that last as long as the host's launches. Their kernels run meanwhile, untimed."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from inferprof.analysis.whatif.curves import Curves
from inferprof.analysis.whatif.measured import IDLE, WHOLE, MeasuredStep, Times, repeated
from inferprof.analysis.whatif.modelled import Modelled
from inferprof.limits.model import Batch

_Kind = tuple[bool, bool]
"""Whether a step reads prompts, and whether it decodes."""


class HostPace:
    def __init__(self, steps: Sequence[MeasuredStep], before: Modelled | None) -> None:
        self._before = before
        by_kind = defaultdict(list)
        for step in steps if any(step.host_bound for step in steps) else ():
            if step.batch:
                by_kind[_kind(step.batch)].append(step)
        self._shares = {
            kind: fmean(step.host_bound for step in repeated(own)) for kind, own in by_kind.items()
        }
        self._curves = {
            kind: Curves([step for step in own if step.host_bound], None)
            for kind, own in by_kind.items()
        }

    def formed(self, batch: Batch, after: Modelled | None, timed_us: Times) -> Times:
        """A mean of both sorts, in the shares of the recorded steps of its kind or the nearest."""
        if not self._shares:
            return timed_us
        prefills, decodes = _kind(batch)
        nearest = ((prefills, decodes), (prefills, not decodes), *self._shares)
        kind = next(each for each in nearest if each in self._shares)
        if not (share := self._shares[kind]):
            return timed_us
        length_us = max(self._curves[kind](batch, None, None)[IDLE], _kernels_us(batch, after))
        times_us = {name: (1 - share) * us for name, us in timed_us.items() if share < 1}
        return times_us | {IDLE: times_us.get(IDLE, 0) + share * length_us}

    def changed(self, step: MeasuredStep, batch: Batch, after: Modelled | None) -> Times:
        length_us = step.times_us[IDLE]
        # A step that beat the cost model is not made longer by that alone.
        share = length_us / max(_kernels_us(step.batch, self._before), length_us)
        return {IDLE: max(length_us, share * _kernels_us(batch, after))}


def _kind(batch: Batch) -> _Kind:
    return bool(batch.prefill.tokens), bool(batch.decode.tokens)


def _kernels_us(batch: Batch | None, modelled: Modelled | None) -> float:
    return modelled(batch)[WHOLE] if modelled and batch else 0
