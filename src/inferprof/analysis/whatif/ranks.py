"""The ranks of a capture as they were measured, each with its cost model."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import groupby
from operator import attrgetter
from statistics import fmean, median

from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.curves import Curves
from inferprof.analysis.whatif.hidden import Hidden, StepKind, hidden_by_kind
from inferprof.analysis.whatif.host_pace import HostPace
from inferprof.analysis.whatif.launch_pace import LaunchPace
from inferprof.analysis.whatif.measured import MeasuredStep, Times, measured_steps, repeated
from inferprof.analysis.whatif.modelled import BATCHES_KEPT, Modelled, with_decodes
from inferprof.analysis.whatif.rounding import with_rounded_contexts
from inferprof.limits.chips import Chip
from inferprof.limits.layout import Layout
from inferprof.limits.model import Batch, Model, read_model
from inferprof.views import Views, per_target
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import rank_layouts
from inferprof.views.target.model import served_models
from inferprof.views.target.named_model import chosen_dtypes, named_config


class MeasuredRank:
    """The steps of the ranks that hold the same part of the model on the same chip."""

    def __init__(
        self,
        steps: list[MeasuredStep],
        stage: int,
        modelled: Modelled | None,
        hidden: Mapping[StepKind, Hidden],
    ) -> None:
        self.steps, self.stage, self.modelled, self.hidden = steps, stage, modelled, hidden
        exposed_share = fmean(step.exposed_share for step in repeated(steps))
        self.launch_pace = LaunchPace(steps, hidden, exposed_share)
        self._mean_step = steps[0]._replace(exposed_share=exposed_share)
        self._is_merged = any(step.repeats > 1 for step in steps)
        self.fitted_us = lru_cache(BATCHES_KEPT)(self._fitted_us)

    @cached_property
    def curves(self) -> Curves:
        return Curves([step for step in self.steps if not step.host_bound], self.modelled)

    @cached_property
    def host_pace(self) -> HostPace:
        return HostPace(self.steps, self.modelled)

    @cached_property
    def _mean_shares(self) -> dict[bool, float]:
        """The mean group's tokens over a group's own, by whether that one has prompts."""
        sizes = defaultdict(list)
        for step in repeated(step for step in self.steps if step.mean_tokens):
            if step.batch and step.mean_tokens:
                sizes[bool(step.batch.prefill.tokens)].append((step.mean_tokens, step.batch.tokens))
        return {
            prefills: median(mean for mean, _ in own) / median(tokens for _, tokens in own)
            for prefills, own in sizes.items()
        }

    @property
    def knows_both_phases(self) -> bool:
        """On one rank. Separate pools for prefill and decode are not replayed."""
        reading = {step.rank for step in self.steps if step.batch and step.batch.prefill.tokens}
        return any(s.batch and s.batch.decode.tokens and s.rank in reading for s in self.steps)

    def as_formed(self, batch: Batch) -> tuple[Batch, float | None]:
        """A scheduler's step as it is costed, with the mean group's tokens as they usually were."""
        share = self._mean_shares.get(bool(batch.prefill.tokens))
        costed = with_rounded_contexts(batch) if self._is_merged else batch
        return costed, share and share * batch.tokens

    def times_us(self, batch: Batch) -> Times:
        """Of a step that the scheduler forms."""
        timed_us = self.launch_pace.formed(batch, self.fitted_us(*self.as_formed(batch)), {})
        return self.host_pace.formed(batch, self.modelled, timed_us)

    def _fitted_us(self, batch: Batch, mean_tokens: float | None) -> Times:
        return self.curves(batch, self.modelled, mean_tokens)

    def length_us(self, times_us: Times) -> float:
        return self._mean_step.length_us(times_us)

    def working_us(self, times_us: Times) -> float:
        return self._mean_step.working_us(times_us)


@per_target
def measured_ranks(views: Views) -> list[MeasuredRank]:
    models, by_rank, layouts = served_models(views), chips(views), rank_layouts(views)
    groups: dict[tuple[int, int, Chip | None], list[MeasuredStep]] = defaultdict(list)
    for rank, of_rank in groupby(measured_steps(views), attrgetter("rank")):
        found, is_stage = by_rank.get(rank), layouts[rank].layout.pp > 1
        # A stage's IDLE is its wait for the others, which the host's stages are not.
        steps = (step.undivided() if is_stage else step for step in of_rank)
        groups[
            id(models.by_rank.get(rank)), layouts[rank].stage, found.chip if found else None
        ] += steps
    ranks = []
    for (_, stage, chip), own in groups.items():
        model = models.by_rank.get(own[0].rank)
        if model and "weight_dtype" in views.metadata:
            model = changed_model(views, model.layout, model.stage, Changes())
        modelled = Modelled(model, chip) if model and chip else None
        hidden = hidden_by_kind(views) if layouts[own[0].rank].layout.pp == 1 else {}
        ranks.append(MeasuredRank(own, stage, modelled, hidden))
    return ranks


def with_lengths(views: Views, rank: MeasuredRank) -> tuple[MeasuredRank, list[str]]:
    """With a context in the steps that record none, and a sentence on it."""
    unknown = [
        (step.batch, step.usual_us["attention"])
        for step in repeated(step for step in rank.steps if not step.has_lengths)
        if step.batch and step.phase == "decode" and "attention" in step.times_us
    ]
    if not unknown or not rank.modelled:
        return rank, []
    fitting = median(rank.modelled.context_for(*each) for each in unknown[:: len(unknown) // 9 + 1])
    context = _within_requests(views, fitting)
    bound = "" if context == fitting else f". The nearest that the requests allow is {context:,.0f}"
    steps = [
        step._replace(batch=with_decodes(step.batch, context=context))
        if step.batch and not step.has_lengths
        else step
        for step in rank.steps
    ]
    return MeasuredRank(steps, rank.stage, rank.modelled, rank.hidden), [
        "The contexts are not recorded. Attention took as long as good kernels do for a context "
        f"of {fitting:,.0f}{bound}, so that is assumed."
    ]


def _within_requests(views: Views, context: float) -> float:
    """Not their mean: a short profile may hold only the start of long answers."""
    [(shortest, longest)] = views.table(
        """SELECT min(input_tokens), max(input_tokens + output_tokens)
        FROM request_latencies WHERE outcome = 'complete' AND output_tokens > 1"""
    ).rows()
    return min(max(context, shortest or context), longest or context)


def changed_model(views: Views, layout: Layout, stage: int, changes: Changes) -> Model:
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
