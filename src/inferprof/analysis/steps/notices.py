"""Why steps have no limit, or what their limits rest on."""

from collections.abc import Mapping, Sequence

from inferprof.capture.notices import Notice, note, warning
from inferprof.limits.model import Model
from inferprof.views import Views
from inferprof.views.steps.batches import batch_of, has_lengths
from inferprof.views.steps.rows import Step, limited_steps
from inferprof.views.target.model import served_models


def step_notices(views: Views) -> list[Notice]:
    steps = limited_steps(views)
    counted = any(map(batch_of, steps))
    if not (served := served_models(views)).by_rank:
        return (
            served.notices
            or [note("model_unknown", "Give --model to see each step's limit.")] * counted
        )
    if not counted:
        message = "No step records its token counts, so the model gives no step a limit."
        return [warning("tokens_unknown", message)] * (views.target.model is not None)
    limited = [step for step in steps if step["limit_us"] is not None]
    cut = sum(step["limit_note"] == "cut" for step in steps)
    notices = list(served.notices) if limited or cut else []
    if cut:
        message = (
            f"Steps in which the recording begins or ends: {cut:,}. They have no limit, though "
            "their modules do, and they count as steps in means."
        )
        notices.append(note("steps_cut", message, cut))
    if count := sum(not has_lengths(step) for step in limited):
        message = (
            f"{count:,} of {len(limited):,} steps do not record their context lengths, so their "
            "limits count attention over the new tokens only and may be too low."
        )
        notices.append(warning("lengths_unknown", message, count))
    if count := sum(step["limit_note"] == "exceeded" for step in limited):
        message = (
            f"{count:,} of {len(limited):,} steps took less than their limit, so the chip, the "
            "model, --tp or a dtype is wrong, or kernels are missing. They show no efficiency."
        )
        notices.append(warning("step_limit_exceeded", message, count))
    return notices + _context_notices(limited, served.by_rank)


def _context_notices(steps: Sequence[Step], models: Mapping[int, Model]) -> list[Notice]:
    """A mean context is the least that the longest can be."""
    lengths = (
        (_kv_tokens(step) // step["requests"], models[step["rank"]].context_tokens)
        for step in steps
        if step["requests"]
    )
    too_long = [(length, context) for length, context in lengths if context and length > context]
    if not too_long:
        return []
    length, context = max(too_long)
    message = (
        f"Some steps have contexts of {length:,} tokens, and the model's is {context:,}. "
        "Check --model, unless the server extends it."
    )
    return [warning("context_exceeded", message, len(too_long))]


def _kv_tokens(step: Step) -> int:
    return (step["prefill_kv_tokens"] or 0) + (step["decode_kv_tokens"] or 0)
