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
        self._hidden = hidden if any(each.places for each in hidden.values()) else {}
        self._places, self._curves = cache(self._places_of), cache(self._curves_of)

    def changed(
        self, step: MeasuredStep, batch: Batch | None, times_us: Times, factors: Factors
    ) -> Times:
        """A measured step's new times, for `batch`. Only its idle time is changed here."""
        if not self._hidden or not (places := self._places_in(step, batch)):
            return times_us
        were_us = step.times_us
        if batch and step.batch and batch != step.batch:
            old, new = self._usual_us(step.batch), self._usual_us(batch)
            were_us = {m: us * new[m] / old[m] if old.get(m) else us for m, us in were_us.items()}
        return self._paced(step.phase, places, were_us, times_us, factors)

    def formed(self, batch: Batch, times_us: Times, factors: Factors) -> Times:
        """The same for a step that the scheduler forms."""
        if not self._hidden or not (
            places := self._places(StepKind.of(batch.phase, batch.tokens, 0), False)
        ):
            return times_us
        return self._paced(batch.phase, places, self._usual_us(batch), times_us, factors)

    @cached_property
    def hidden_shares(self) -> dict[str, float]:
        """Of each phase's time in kernels."""
        hidden_us: dict[str, float] = defaultdict(float)
        busy_us: dict[str, float] = defaultdict(float)
        for step in self._steps if self._hidden else ():
            busy_us[step.phase] += step.repeats * step.length_us(step.times_us | {IDLE: 0})
            for last in self._places_in(step, step.batch)[:1]:
                hidden_us[step.phase] += step.repeats * self._before_us(last, step.times_us)
        return {phase: part_us / (busy_us[phase] or 1) for phase, part_us in hidden_us.items()}

    def _paced(
        self, phase: str, places: Sequence[Place], were_us: Times, times_us: Times, factors: Factors
    ) -> Times:
        """The step ends as late as it does from the worst of the places."""
        growth_us = {
            module: time_us - were_us.get(module, 0)
            for module, time_us in sped(phase, times_us, factors).items()
        }
        idle_us = times_us.get(IDLE, 0)
        filled_us = (self._before_us(at, growth_us) + at.gaps_after * idle_us for at in places)
        return times_us | {IDLE: idle_us - min(filled_us)}

    def _before_us(self, place: Place, times_us: Times) -> float:
        parts_us = (share * times_us.get(name, 0) for name, share in place.shares_before.items())
        return self._exposed_share * sum(parts_us)

    def _places_in(self, step: MeasuredStep, batch: Batch | None) -> list[Place]:
        idle_share = step.times_us.get(IDLE, 0) / (step.length_us(step.times_us) or 1)
        own, new = (
            StepKind.of(step.phase, each.tokens if each else 0, idle_share)
            for each in (step.batch, batch)
        )
        return self._places(new, own == new)

    def _places_of(self, kind: StepKind, knows_idling: bool) -> list[Place]:
        """Of the nearest kind that was recorded, and of several the commonest."""

        def distance(other: StepKind) -> tuple[int, ...]:
            return (
                (other.phase == "decode") != (kind.phase == "decode"),
                other.phase != kind.phase,
                abs(other.size - kind.size),
                abs(other.idling - kind.idling) * knows_idling,
                -self._hidden[other].steps,
            )

        return self._hidden[min(self._hidden, key=distance)].places

    def _usual_us(self, batch: Batch) -> Times:
        """As measured in the steps that the idle time of this batch is taken from."""
        return self._curves(bool(batch.prefill.tokens))(batch, None, None)

    def _curves_of(self, prefills: bool) -> Curves:
        alike = [s for s in self._steps if s.batch and bool(s.batch.prefill.tokens) == prefills]
        return Curves(alike or self._steps, None)
