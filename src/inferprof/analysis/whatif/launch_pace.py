"""Where the host's launches set the pace, a change of the kernels moves the idle time instead."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from inferprof.analysis.whatif.curves import Curves
from inferprof.analysis.whatif.hidden import Hidden
from inferprof.analysis.whatif.measured import IDLE, MeasuredStep, Times
from inferprof.analysis.whatif.speedups import Factors
from inferprof.limits.model import Batch

_STAND_INS = {"prefill": "mixed", "mixed": "prefill"}


class LaunchPace:
    def __init__(
        self, steps: Sequence[MeasuredStep], hidden: Mapping[str, Hidden], exposed_share: float
    ) -> None:
        self._steps, self._exposed_share = steps, exposed_share
        recorded = {step.phase for step in steps}
        self._hidden = {phase: hidden[phase] for phase in recorded & hidden.keys()}
        for phase, other in _STAND_INS.items():
            if phase not in recorded and other in self._hidden:
                self._hidden[phase] = hidden[other]

    def changed(
        self, step: MeasuredStep, batch: Batch | None, times_us: Times, factors: Factors
    ) -> Times:
        """A measured step's new times, for `batch`. Only its idle time is changed here."""
        if step.phase not in self._hidden:
            return times_us
        was_us = self._hidden_us(step.phase, step.times_us, {})
        if batch and step.batch and batch != step.batch:
            was_us *= self._usual_us(batch) / (self._usual_us(step.batch) or 1)
        return self._paced(step.phase, was_us, times_us, factors)

    def formed(self, batch: Batch, times_us: Times, factors: Factors) -> Times:
        """The same for a step that the scheduler forms."""
        if not self._hidden or (phase := _phase(batch)) not in self._hidden:
            return times_us
        return self._paced(phase, self._usual_us(batch), times_us, factors)

    def hidden_shares(self) -> dict[str, float]:
        """Of each phase's time in kernels."""
        sums_us: dict[str, list[float]] = defaultdict(lambda: [0, 0])
        for step in (step for step in self._steps if step.phase in self._hidden):
            own_us = sums_us[step.phase]
            own_us[0] += step.repeats * self._hidden_us(step.phase, step.times_us, {})
            own_us[1] += step.repeats * step.length_us(step.times_us | {IDLE: 0})
        return {phase: part_us / (busy_us or 1) for phase, (part_us, busy_us) in sums_us.items()}

    def _paced(self, phase: str, was_us: float, times_us: Times, factors: Factors) -> Times:
        idle_us = times_us.get(IDLE, 0)
        growth_us = self._hidden_us(phase, times_us, factors) - was_us
        return times_us | {
            IDLE: idle_us - min(growth_us, self._hidden[phase].slack_share * idle_us)
        }

    def _hidden_us(self, phase: str, times_us: Times, factors: Factors) -> float:
        shares = self._hidden[phase].shares if phase in self._hidden else {}
        return self._exposed_share * sum(
            share * times_us.get(module, 0) * factors.get((phase, module), 1)
            for module, share in shares.items()
        )

    def _usual_us(self, batch: Batch) -> float:
        """What was hidden in the steps that the idle time of this batch is taken from."""
        return self._curves(batch, None, None).get(IDLE, 0)

    @cached_property
    def _curves(self) -> Curves:
        steps = [
            step._replace(
                times_us={IDLE: self._hidden_us(step.phase, step.usual_us, {})}, medians_us=None
            )
            for step in self._steps
        ]
        return Curves(steps, None)


def _phase(batch: Batch) -> str:
    return "decode" if not batch.prefill.tokens else "mixed" if batch.decode.tokens else "prefill"
