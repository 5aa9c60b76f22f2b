"""The ranks of a capture, each with its cost model before and after a change."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from statistics import fmean, median

from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.curves import Curves, Modelled, Times, rounded, with_decodes
from inferprof.analysis.whatif.measured import WHOLE, MeasuredStep
from inferprof.errors import InputError
from inferprof.limits.chips import Chip, load_chip
from inferprof.limits.layout import Layout
from inferprof.limits.model import Batch, Model, Requests, read_model
from inferprof.views import Views
from inferprof.views.modules.names import COLLECTIVES
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import rank_layouts
from inferprof.views.target.model import served_models
from inferprof.views.target.named_model import chosen_dtypes, named_config

_MOST_STEPS_COSTED = 2000
"""Among more, steps of nearly the same contexts change by the same factors."""


class ChangedRank:
    """The steps of the ranks that hold the same part of the model on the same chip."""

    def __init__(
        self,
        steps: list[MeasuredStep],
        stage: int,
        before: Modelled | None,
        after: Modelled | None,
        changes: Changes,
    ) -> None:
        self.steps, self.before, self.after, self._changes = steps, before, after, changes
        self.stage = stage
        self._mean_step = steps[0]._replace(exposed_share=fmean(s.exposed_share for s in steps))
        self._changes_batches = after is not before or changes.among("batch", "context")
        self._effects = cache(self._effects_on)
        self._usual = cache(lambda batch: self.times_us(batch, before))

    @cached_property
    def _curves(self) -> Curves:
        return Curves(self.steps, self.before)

    @cached_property
    def _mean_shares(self) -> dict[bool, float]:
        """The mean group's tokens over a group's own, by whether that one has prompts."""
        sizes = defaultdict(list)
        for step in self.steps:
            if step.batch and step.mean_tokens:
                sizes[bool(step.batch.prefill.tokens)].append((step.mean_tokens, step.batch.tokens))
        return {
            prefills: median(mean for mean, _ in own) / median(tokens for _, tokens in own)
            for prefills, own in sizes.items()
        }

    @cached_property
    def _most_decode_tokens(self) -> int:
        return max(step.batch.decode.tokens for step in self.steps if step.batch)

    @property
    def knows_both_phases(self) -> bool:
        """On one rank. Separate pools for prefill and decode are not replayed."""
        reading = {step.rank for step in self.steps if step.batch and step.batch.prefill.tokens}
        return any(s.batch and s.batch.decode.tokens and s.rank in reading for s in self.steps)

    def times_us(self, batch: Batch, modelled: Modelled | None) -> Times:
        """Of a step that the scheduler forms, beside other groups' as they usually were."""
        share = self._mean_shares.get(bool(batch.prefill.tokens))
        mean = share and share * batch.tokens
        return self._curves(batch, modelled, mean) | self._new_collectives(batch, modelled, mean)

    def usual_us(self, batch: Batch) -> Times:
        """What a replay takes for a measured step."""
        return self._usual(self._costed(batch))

    def length_us(self, times_us: Times) -> float:
        return self._mean_step.length_us(times_us)

    def working_us(self, times_us: Times) -> float:
        return self._mean_step.working_us(times_us)

    def changed(self, step: MeasuredStep) -> Times:
        if step.batch is None or not self._changes_batches:
            return step.times_us
        factors, added = self._effects(self._costed(step.batch), step.mean_tokens)
        return {name: us * factors.get(name, 1) for name, us in step.times_us.items()} | added

    def _costed(self, batch: Batch) -> Batch:
        return _coarse(batch) if len(self.steps) > _MOST_STEPS_COSTED else batch

    def _effects_on(self, own: Batch, old_mean: float | None) -> tuple[Times, Times]:
        """The factors on the modules' times, and the times of new modules."""
        batch = with_decodes(own, self._changes.batch, self._changes.context)
        mean = old_mean
        if old_mean and self._changes.batch and own.decode.requests:
            # Every group gets that batch. What no batch had of the mean is prompts, which stay.
            mean = max(old_mean - self._most_decode_tokens, 0) + batch.decode.tokens
        if (batch, mean) == (own, old_mean) and self.after is self.before:
            return {}, {}
        old, new = self._curves(own, self.before, old_mean), self._curves(batch, self.after, mean)
        factors = {module: new[module] / time_us for module, time_us in old.items() if time_us}
        return factors, self._new_collectives(batch, self.after, mean)

    def _new_collectives(
        self, batch: Batch, modelled: Modelled | None, mean_tokens: float | None
    ) -> Times:
        """Those that nothing was measured for take what the links reach."""
        known = self._curves.modules
        if not modelled or not self.before or WHOLE in known:
            return {}
        if modelled.model.layout == self.before.model.layout:
            return {}
        old, new = self.before(batch, mean_tokens), modelled(batch, mean_tokens)
        return {name: new[name] for name in COLLECTIVES if name in new and name not in old}


def _coarse(batch: Batch) -> Batch:
    requests, tokens, kv_tokens, _ = batch.decode
    decode = Requests.alike(requests, tokens, max(rounded(int(kv_tokens)), tokens))
    return Batch(batch.prefill, decode)


def changed_ranks(
    views: Views, steps: Sequence[MeasuredStep], changes: Changes
) -> tuple[list[ChangedRank], list[str]]:
    """And what had to be assumed, in sentences."""
    models, by_rank = served_models(views), chips(views)
    groups: dict[tuple[int, int, Chip | None], list[MeasuredStep]] = defaultdict(list)
    layouts = rank_layouts(views)
    for rank, of_rank in groupby(steps, attrgetter("rank")):
        found = by_rank.get(rank)
        groups[
            id(models.by_rank.get(rank)), layouts[rank].stage, found.chip if found else None
        ] += of_rank
    needs_model = changes.of_hardware + changes.among("batch", "context") + changes.of_schedule
    assumptions = [each["message"] for each in models.notices] if needs_model else []
    ranks = []
    for (_, stage, chip), own in groups.items():
        model = models.by_rank.get(own[0].rank)
        if model and "weight_dtype" in views.metadata:
            model = _read(views, model.layout, model.stage, Changes())
        before = after = Modelled(model, chip) if model and chip else None
        if needs_model:
            if before is None:
                missing = "--chip" if model else "--model"
                why = (
                    " ".join(assumptions)
                    if views.target.model and not model
                    else f"Give {missing}."
                )
                raise InputError(
                    f"--set {needs_model[0]} needs the capture's model and chip. {why}"
                )
            own = _with_lengths(views, own, before, needs_model[0], assumptions)
            after = _after(views, before, changes, assumptions) if changes.of_hardware else before
        ranks.append(ChangedRank(own, stage, before, after, changes))
    return ranks, list(dict.fromkeys(assumptions))


def _with_lengths(
    views: Views, steps: list[MeasuredStep], before: Modelled, key: str, assumptions: list[str]
) -> list[MeasuredStep]:
    if not (counted := sum(step.batch is not None for step in steps)):
        raise InputError(f"--set {key} needs the steps' token counts, which the capture lacks.")
    if counted < len(steps):
        assumptions.append("Steps whose token counts are not recorded are left as they were.")
    unknown = [
        (step.batch, step.times_us["attention"])
        for step in steps
        if step.batch
        and step.phase == "decode"
        and not step.has_lengths
        and "attention" in step.times_us
    ]
    if not unknown:
        return steps
    fitting = median(before.context_for(*each) for each in unknown[:: len(unknown) // 9 + 1])
    context = _within_requests(views, fitting)
    bound = "" if context == fitting else f". The nearest that the requests allow is {context:,.0f}"
    assumptions.append(
        "The contexts are not recorded. Attention took as long as good kernels do for a context "
        f"of {fitting:,.0f}{bound}, so that is assumed."
    )
    return [
        step._replace(batch=with_decodes(step.batch, context=context))
        if step.batch and not step.has_lengths
        else step
        for step in steps
    ]


def _within_requests(views: Views, context: float) -> float:
    """Not their mean: a short profile may hold only the start of long answers."""
    [(shortest, longest)] = views.table(
        """SELECT min(input_tokens), max(input_tokens + output_tokens)
        FROM request_latencies WHERE outcome = 'complete' AND output_tokens > 1"""
    ).rows()
    return min(max(context, shortest or context), longest or context)


def _read(views: Views, layout: Layout, stage: int, changes: Changes) -> Model:
    """The engine, which records its weights' type, rounds the head too.

    Its arithmetic is taken to stay, as a CPU's rate for int8 is only an upper bound.
    """
    config, dtypes = named_config(views), chosen_dtypes(views)
    assert config is not None
    dtypes = dtypes._replace(
        weights=changes.weight_dtype or dtypes.weights,
        kv=changes.kv_dtype or dtypes.kv,
        head=dtypes.head and (changes.weight_dtype or dtypes.head),
        widens="weight_dtype" in views.metadata,
    )
    return read_model(config, layout, dtypes, stage)


def _after(views: Views, before: Modelled, changes: Changes, assumptions: list[str]) -> Modelled:
    old = before.model
    layout = old.layout._replace(
        **{n: getattr(changes, n) for n in changes.among("tp", "dp", "ep")}
    )
    if changes.ep is None and old.layout.ep > 1 and old.layout.expert_tp == 1:
        layout = layout._replace(ep=layout.tp * layout.dp)
    chip = load_chip(changes.chip) if changes.chip else before.chip
    model = _read(views, layout, old.stage, changes)
    if layout.devices > 1 and chip.link_gb_per_s is None:
        assumptions.append(
            f"The link of {chip.name} is not known, so new collectives take no time."
        )
    if chip.name != before.chip.name:
        assumptions.append(
            f"Kernels on {chip.name} are taken to be as well tuned as these, and the host as quick."
        )
    return Modelled(model, chip)
