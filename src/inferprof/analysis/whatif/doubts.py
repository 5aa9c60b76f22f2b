"""What a reader must know before acting on a changed capture's figures."""

from collections.abc import Iterator, Sequence, Set

from inferprof.analysis.steps.notices import group_notices
from inferprof.analysis.whatif.changed import ChangedRank
from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.measured import IDLE, WHOLE, MeasuredStep
from inferprof.analysis.whatif.modelled import Modelled, with_decodes
from inferprof.capture.schema import PHASES
from inferprof.limits.dtypes import find_dtype
from inferprof.limits.model import Batch
from inferprof.limits.model.estimate import USABLE_SHARE
from inferprof.views import Views
from inferprof.views.target.layout import rank_layouts
from inferprof.views.target.model import served_models

_MOSTLY = 0.5
_UNEVEN = 1.2
_WORTH_A_WORD = 0.1


def doubts(
    views: Views,
    ranks: Sequence[ChangedRank],
    changes: Changes,
    replayed: Sequence[Batch],
    *,
    tunes_kernels: bool,
) -> Iterator[str]:
    """`replayed` has the fullest steps that the scheduler formed, if the capture has requests."""
    steps = [step for rank in ranks for step in rank.measured.steps]
    yield from _of_pipeline(views, ranks, changes)
    if any(step.host_bound for step in steps):
        yield (
            "Steps in which the device kept waiting for the host's launches count as idle. They "
            "keep their length, unless good kernels would take longer."
        )
    sizes = changes.among("batch", "context")
    if sizes or changes.of_hardware or changes.of_schedule or tunes_kernels:
        yield from _of_launches(ranks)
    if not (sizes or changes.of_hardware or changes.of_schedule):
        return
    if sizes and not any(step.batch and step.batch.decode.tokens for step in steps):
        yield "batch and context are of decoding requests, and no step has any."
    # A stage's idle time follows the other stages' kernels.
    if len({rank.measured.stage for rank in ranks}) == 1:
        timed = [step for step in steps if step.times_us.keys() - {IDLE, WHOLE}]
        yield from _of_idle_steps(timed, ranks[0].measured.launch_pace.hidden_shares.keys())
    if changes.of_hardware and any(WHOLE in step.times_us for step in steps):
        yield (
            "Without kernels, all that is not `idle` is taken as the device's time, and `idle` as "
            "the host's stages, which stay. A stage that waits for the device would not."
        )
    most = max((batch.decode.requests for batch in replayed), default=0)
    if changes.batch and 0 < most < changes.batch:
        yield (
            f"The steps are for {changes.batch:,} requests, but this load has at most {most:,} at "
            "once, and so do TTFT, TPOT and throughput. For more, set max_batch_size and "
            "concurrency in its place."
        )
    if views.value(
        f"SELECT true FROM group_steps WHERE fullest_tokens > {_UNEVEN} * mean_tokens LIMIT 1"
    ):
        yield (
            "The data-parallel groups' batches differ. Their waits for each other are taken to "
            "change as the collectives do."
        )
    yield from (each["message"] for each in group_notices(views, served_models(views).by_rank))
    # Only inferprof's engine records its weights' type.
    recorded, wanted = views.metadata.get("weight_dtype"), find_dtype(changes.weight_dtype or "")
    if recorded and wanted and (recorded == "int8") != (wanted == "int8"):
        yield (
            "Only the weights' bytes are taken to change. The engine's --int8 also multiplies in "
            "integers, so where arithmetic is the bound, the real change is larger."
        )
    if changes.dp and replayed and not changes.among("concurrency", "rate"):
        yield "Each data-parallel group keeps its load, so the throughput follows their number."
    for rank in ranks:
        batches = dict.fromkeys(
            Batch(decode=s.batch.decode) for s in rank.measured.steps if s.batch
        )
        own = (with_decodes(batch, changes.batch, changes.context) for batch in batches)
        if rank.modelled:
            yield from _lack_of_room(rank.modelled, [*own, *replayed])


def _of_launches(ranks: Sequence[ChangedRank]) -> Iterator[str]:
    for rank in ranks:
        pace = rank.measured.launch_pace
        for phase, launching in pace.launching_shares.items():
            steps = "steps" if phase == "other" else f"{phase} steps"
            share = pace.hidden_shares.get(phase, 0)
            if share <= _MOSTLY < launching:
                yield (
                    f"In {steps}, the host takes {launching:.0%} of the time to launch the "
                    "kernels. Quicker kernels alone cannot make a step shorter than that."
                )
            if share > _WORTH_A_WORD:
                yield (
                    f"In {steps}, {share:.0%} of the kernels' time passes while the host is still "
                    "launching. A change of that part moves the idle time, as far as there is any."
                )


def _of_idle_steps(steps: Sequence[MeasuredStep], paced: Set[str]) -> Iterator[str]:
    """In the `paced` phases, the launches show which kernels run meanwhile."""
    if (share := _idle_share(steps)) > _MOSTLY:
        yield f"{share:.0%} of the steps' time has no kernel, so faster kernels do not shorten it."
    unknown = ([step for step in steps if step.phase == phase] for phase in set(PHASES) - paced)
    if any(_idle_share(own) > _MOSTLY for own in unknown):
        yield (
            "Where idle time is most of a step, the device may be waiting for launches. Kernels "
            "then run meanwhile, and the step changes less than is shown."
        )


def _idle_share(steps: Sequence[MeasuredStep]) -> float:
    idle_us = sum(step.repeats * step.times_us.get(IDLE, 0) for step in steps)
    return idle_us / (sum(step.repeats * step.length_us(step.times_us) for step in steps) or 1)


def _of_pipeline(views: Views, ranks: Sequence[ChangedRank], changes: Changes) -> Iterator[str]:
    stages = rank_layouts(views)[ranks[0].measured.steps[0].rank].layout.pp
    if stages > len({rank.measured.stage for rank in ranks}):
        yield "The pipeline's stages that are not recorded are taken to stay as they are."
    elif stages > 1 and changes.of_schedule:
        yield "The pipeline is taken to have no more batches in flight than it had."
    elif stages > 1:
        yield (
            "A stage's idle time and communication are taken as its wait for the others, with the "
            "fewest batches in flight that the capture allows."
        )


def _lack_of_room(modelled: Modelled, batches: Sequence[Batch]) -> Iterator[str]:
    model, chip = modelled.model, modelled.chip
    needed_bytes = model.weight_bytes
    fullest = max((batch.decode for batch in batches), key=lambda each: each.kv_tokens)
    if fullest.requests:
        needed_bytes += fullest.requests * model.kv_bytes(int(fullest.kv_tokens / fullest.requests))
        context = fullest.kv_tokens / fullest.requests
        if model.context_tokens and context > model.context_tokens:
            yield f"The model's context is only {model.context_tokens:,} tokens."
    if needed_bytes > (usable_bytes := USABLE_SHARE * chip.memory_bytes):
        yield (
            f"This does not fit: the weights and the KV cache need {needed_bytes / 2**30:,.1f} GiB "
            f"of a device that has {usable_bytes / 2**30:,.1f} GiB for them. The steps' times are "
            "as if there were room."
        )
