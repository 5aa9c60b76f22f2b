"""A rank's times after a change of the hardware or of the batches."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.measured import WHOLE, MeasuredStep, Times
from inferprof.analysis.whatif.modelled import Modelled, with_decodes
from inferprof.analysis.whatif.ranks import MeasuredRank, changed_model
from inferprof.analysis.whatif.speedups import Factors
from inferprof.errors import InputError
from inferprof.limits.chips import load_chip
from inferprof.limits.model import Batch
from inferprof.views import Views
from inferprof.views.modules.names import COLLECTIVES
from inferprof.views.target.model import served_models
from inferprof.views.target.named_model import named_config


class ChangedRank:
    def __init__(
        self, views: Views, measured: MeasuredRank, changes: Changes, factors: Factors
    ) -> None:
        """Its times have what `factors` do to the idle time, but not yet the factors themselves."""
        self.measured, self._changes, self._factors = measured, changes, factors
        self.modelled = before = measured.modelled
        if before and changes.of_hardware:
            self.modelled = _on_new_hardware(views, before, changes)
        self._changes_batches = changes.of_hardware or changes.among("batch", "context")
        self._effects = cache(self._effects_on)
        self._fitted_us = cache(self._refitted_us) if changes.of_hardware else measured.fitted_us

    def times_us(self, batch: Batch) -> Times:
        """Of a step that the scheduler forms."""
        timed_us = self._fitted_us(*self.measured.as_formed(batch))
        timed_us = self.measured.launch_pace.formed(batch, timed_us, self._factors)
        return self.measured.host_pace.formed(batch, self.modelled, timed_us)

    def changed(self, step: MeasuredStep) -> Times:
        batch, times_us = step.batch, step.times_us
        if step.batch and self._changes_batches:
            batch = with_decodes(step.batch, self._changes.batch, self._changes.context)
            if step.host_bound:
                return self.measured.host_pace.changed(step, batch, self.modelled)
            factors, added = self._effects(step.batch, step.mean_tokens)
            times_us = {name: us * factors.get(name, 1) for name, us in times_us.items()} | added
        return self.measured.launch_pace.changed(step, batch, times_us, self._factors)

    def assumptions(self) -> Iterator[str]:
        before, after = self.measured.modelled, self.modelled
        if not before or not after or after is before:
            return
        name = after.chip.name
        if after.model.layout.devices > 1 and after.chip.link_gb_per_s is None:
            yield f"The link of {name} is not known, so new collectives take no time."
        if name != before.chip.name:
            yield (
                f"Kernels on {name} are taken to be as well tuned as these, and the host as quick."
            )

    @cached_property
    def _most_decode_tokens(self) -> int:
        return max(step.batch.decode.tokens for step in self.measured.steps if step.batch)

    def _effects_on(self, own: Batch, old_mean: float | None) -> tuple[Times, Times]:
        """The factors on the modules' times, and the times of new modules."""
        batch = with_decodes(own, self._changes.batch, self._changes.context)
        mean = old_mean
        if old_mean and self._changes.batch and own.decode.requests:
            # Every group gets that batch. What no batch had of the mean is prompts, which stay.
            mean = max(old_mean - self._most_decode_tokens, 0) + batch.decode.tokens
        old, new = self.measured.fitted_us(own, old_mean), self._fitted_us(batch, mean)
        factors = {module: new[module] / time_us for module, time_us in old.items() if time_us}
        return factors, self._new_collectives(batch, mean)

    def _refitted_us(self, batch: Batch, mean_tokens: float | None) -> Times:
        times_us = self.measured.curves(batch, self.modelled, mean_tokens)
        return times_us | self._new_collectives(batch, mean_tokens)

    def _new_collectives(self, batch: Batch, mean_tokens: float | None) -> Times:
        """Those that nothing was measured for take what the links reach."""
        before, after = self.measured.modelled, self.modelled
        if not before or not after or after.model.layout == before.model.layout:
            return {}
        if WHOLE in self.measured.curves.modules:
            return {}
        old, new = before(batch, mean_tokens), after(batch, mean_tokens)
        return {name: new[name] for name in COLLECTIVES if name in new and name not in old}


def require_costs(views: Views, ranks: Sequence[MeasuredRank], key: str) -> list[str]:
    """Raises if the steps cannot be costed, as a change of `key` needs. Returns what is assumed."""
    models = served_models(views)
    notices = [each["message"] for each in models.notices]
    for rank in ranks:
        if rank.modelled is None:
            model = models.by_rank.get(rank.steps[0].rank)
            missing = "--chip" if model else "--model"
            why = " ".join(notices) if named_config(views) and not model else f"Give {missing}."
            raise InputError(f"--set {key} needs the capture's model and chip. {why}")
        if not any(step.batch for step in rank.steps):
            raise InputError(f"--set {key} needs the steps' token counts, which the capture lacks.")
    if not all(step.batch for rank in ranks for step in rank.steps):
        notices.append("Steps whose token counts are not recorded are left as they were.")
    return notices


def _on_new_hardware(views: Views, before: Modelled, changes: Changes) -> Modelled:
    old = before.model
    layout = old.layout._replace(
        **{n: getattr(changes, n) for n in changes.among("tp", "dp", "ep")}
    )
    if changes.ep is None and old.layout.ep > 1 and old.layout.expert_tp == 1:
        layout = layout._replace(ep=layout.tp * layout.dp)
    chip = load_chip(changes.chip) if changes.chip else before.chip
    return Modelled(changed_model(views, layout, old.stage, changes), chip)
