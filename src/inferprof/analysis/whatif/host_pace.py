"""Steps that last as long as the host's launches. Their kernels run meanwhile, untimed."""

from collections import defaultdict
from collections.abc import Sequence

from inferprof.analysis.whatif.curves import Curves
from inferprof.analysis.whatif.measured import IDLE, WHOLE, MeasuredStep, Times, repeated
from inferprof.analysis.whatif.modelled import Modelled
from inferprof.limits.model import Batch

_Kind = tuple[bool, bool]
"""Whether a step reads prompts, and whether it decodes."""


class HostPace:
    def __init__(self, steps: Sequence[MeasuredStep], before: Modelled | None) -> None:
        self._before = before
        self._curves: dict[_Kind, Curves | None] = {}
        by_kind = defaultdict(list)
        for step in steps if any(step.host_bound for step in steps) else ():
            if step.batch:
                by_kind[_kind(step.batch)].append(step)
        for kind, own in by_kind.items():
            waiting = [step for step in own if step.host_bound]
            is_usual = 2 * len(repeated(waiting)) > len(repeated(own))
            self._curves[kind] = Curves(waiting, None) if is_usual else None

    def formed(self, batch: Batch, after: Modelled | None) -> Times | None:
        """None unless most recorded steps of its kind, or else of the nearest, were host-bound."""
        prefills, decodes = _kind(batch)
        nearest = ((prefills, decodes), (prefills, not decodes), *self._curves)
        curves = next((self._curves[kind] for kind in nearest if kind in self._curves), None)
        if curves is None:
            return None
        return {IDLE: max(curves(batch, None, None)[IDLE], _kernels_us(batch, after))}

    def changed(self, step: MeasuredStep, batch: Batch, after: Modelled | None) -> Times:
        length_us = step.times_us[IDLE]
        # A step that beat the cost model is not made longer by that alone.
        share = length_us / max(_kernels_us(step.batch, self._before), length_us)
        return {IDLE: max(length_us, share * _kernels_us(batch, after))}


def _kind(batch: Batch) -> _Kind:
    return bool(batch.prefill.tokens), bool(batch.decode.tokens)


def _kernels_us(batch: Batch | None, modelled: Modelled | None) -> float:
    return modelled(batch)[WHOLE] if modelled and batch else 0
