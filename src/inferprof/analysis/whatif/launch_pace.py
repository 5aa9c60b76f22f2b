"""Where the host's launches set the pace, a change of the kernels moves the idle time instead."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from inferprof.analysis.whatif.curves import Curves
from inferprof.analysis.whatif.hidden import Hidden, Place, StepKind
from inferprof.analysis.whatif.measured import IDLE, MeasuredStep, Times
from inferprof.analysis.whatif.speedups import Factors, sped
from inferprof.limits.model import Batch


class LaunchPace:
    def __init__(
        self, steps: Sequence[MeasuredStep], hidden: Mapping[StepKind, Hidden], exposed_share: float
    ) -> None:
        self._steps, self._exposed_share = steps, exposed_share
        self._hidden = (
            hidden if any(each.places or each.launching_us for each in hidden.values()) else {}
        )
        self._nearest, self._curves = cache(self._nearest_to), cache(self._curves_of)

    def changed(
        self, step: MeasuredStep, batch: Batch | None, times_us: Times, factors: Factors
    ) -> Times:
        """A measured step's new times, for `batch`. Only its idle time is changed here."""
        if not self._hidden:
            return times_us
        were_us = step.times_us
        if batch and step.batch and batch != step.batch:
            old, new = self._usual_us(step.batch), self._usual_us(batch)
            were_us = {m: us * new[m] / old[m] if old.get(m) else us for m, us in were_us.items()}
        return self._paced(step.phase, self._kind_of(step, batch), were_us, times_us, factors)

    def formed(self, batch: Batch, times_us: Times, factors: Factors) -> Times:
        """The same for a step that the scheduler forms."""
        if not self._hidden:
            return times_us
        kind = self._nearest(StepKind.of(batch.phase, batch.tokens, 0), False)
        return self._paced(batch.phase, kind, self._usual_us(batch), times_us, factors)

    @cached_property
    def hidden_shares(self) -> dict[str, float]:
        """Of each phase's time in kernels."""
        hidden_us: dict[str, float] = defaultdict(float)
        busy_us: dict[str, float] = defaultdict(float)
        for step in self._steps if self._hidden else ():
            busy_us[step.phase] += step.repeats * step.length_us(step.times_us | {IDLE: 0})
            for last in self._kind_of(step, step.batch).places[:1]:
                hidden_us[step.phase] += step.repeats * self._before_us(last, step.times_us)
        return {phase: part_us / (busy_us[phase] or 1) for phase, part_us in hidden_us.items()}

    @cached_property
    def launching_shares(self) -> dict[str, float]:
        """Of each phase's time."""
        launching_us: dict[str, float] = defaultdict(float)
        whole_us: dict[str, float] = defaultdict(float)
        for step in self._steps if self._hidden else ():
            length_us, kind = step.length_us(step.times_us), self._kind_of(step, step.batch)
            launching_us[step.phase] += step.repeats * min(kind.launching_us, length_us)
            whole_us[step.phase] += step.repeats * length_us
        return {phase: part_us / (whole_us[phase] or 1) for phase, part_us in launching_us.items()}

    def _paced(
        self, phase: str, kind: Hidden, were_us: Times, times_us: Times, factors: Factors
    ) -> Times:
        """The step ends as late as it does from the worst of the places, or with its launches."""
        sped_us = sped(phase, times_us, factors)
        growth_us = {name: time_us - were_us.get(name, 0) for name, time_us in sped_us.items()}
        idle_us = times_us.get(IDLE, 0)
        filled_us = (self._before_us(at, growth_us) + at.gaps_after * idle_us for at in kind.places)
        left_us = idle_us - min(filled_us, default=0)
        # The idle time is yet to be sped up, and the launches are with it.
        if host_factor := factors.get((phase, IDLE), 1):
            least_us = min(kind.launching_us, idle_us + self._busy_us(were_us))
            left_us = max(left_us, least_us - self._busy_us(sped_us) / host_factor)
        return times_us if left_us == idle_us else times_us | {IDLE: left_us}

    def _busy_us(self, times_us: Times) -> float:
        return self._exposed_share * sum(us for name, us in times_us.items() if name != IDLE)

    def _before_us(self, place: Place, times_us: Times) -> float:
        parts_us = (share * times_us.get(name, 0) for name, share in place.shares_before.items())
        return self._exposed_share * sum(parts_us)

    def _kind_of(self, step: MeasuredStep, batch: Batch | None) -> Hidden:
        idle_share = step.times_us.get(IDLE, 0) / (step.length_us(step.times_us) or 1)
        own, new = (
            StepKind.of(step.phase, each.tokens if each else 0, idle_share)
            for each in (step.batch, batch)
        )
        return self._nearest(new, own == new)

    def _nearest_to(self, kind: StepKind, knows_idling: bool) -> Hidden:
        """Of the kinds that were recorded, and of several the commonest."""

        def distance(other: StepKind) -> tuple[int, ...]:
            return (
                (other.phase == "decode") != (kind.phase == "decode"),
                other.phase != kind.phase,
                abs(other.size - kind.size),
                abs(other.idling - kind.idling) * knows_idling,
                -self._hidden[other].steps,
            )

        return self._hidden[min(self._hidden, key=distance)]

    def _usual_us(self, batch: Batch) -> Times:
        """As measured in the steps that the idle time of this batch is taken from."""
        return self._curves(bool(batch.prefill.tokens))(batch, None, None)

    def _curves_of(self, prefills: bool) -> Curves:
        alike = [s for s in self._steps if s.batch and bool(s.batch.prefill.tokens) == prefills]
        return Curves(alike or self._steps, None)
