"""Why steps have no limit, or what their limits rest on."""

from collections.abc import Mapping

from inferprof.capture.notices import Notice, note, warning
from inferprof.limits.model import Model
from inferprof.limits.model.architecture import Linear
from inferprof.views import Views, cached_per_capture
from inferprof.views.steps.batches import batch_of
from inferprof.views.steps.limits import phase_limits
from inferprof.views.steps.rows import timed_steps
from inferprof.views.target.model import served_models


def step_notices(views: Views) -> list[Notice]:
    counted = _records_token_counts(views)
    if not (served := served_models(views)).by_rank:
        return (
            served.notices
            or [note("model_unknown", "Give --model to see each step's limit.")] * counted
        )
    if not counted:
        message = "No step records its token counts, so the model gives no step a limit."
        return [warning("tokens_unknown", message)] * (views.target.model is not None)
    phases = phase_limits(views).values()
    limited, cut = sum(each["limited"] for each in phases), sum(each["cut"] for each in phases)
    notices = list(served.notices) if limited or cut else []
    if cut:
        message = (
            f"Steps in which the recording begins or ends: {cut:,}. They have no limit, though "
            "their modules do, and they count as steps in means."
        )
        notices.append(note("steps_cut", message, cut))
    if count := sum(each["without_lengths"] for each in phases):
        message = (
            f"{count:,} of {limited:,} steps do not record their context lengths, so their "
            "limits count attention over the new tokens only and may be too low."
        )
        notices.append(warning("lengths_unknown", message, count))
    if count := sum(each["exceeded"] for each in phases):
        message = (
            f"{count:,} of {limited:,} steps took less than their limit, so the chip, the "
            "model, --tp or a dtype is wrong, or kernels are missing. They show no efficiency."
        )
        notices.append(warning("step_limit_exceeded", message, count))
    if limited:
        notices += _context_notices(views, served.by_rank) + group_notices(views, served.by_rank)
    return notices


@cached_per_capture
def _records_token_counts(views: Views) -> bool:
    return any(map(batch_of, timed_steps(views)))


def group_notices(views: Views, models: Mapping[int, Model]) -> list[Notice]:
    operators = (each for model in models.values() for each in model.operators)
    if not any(isinstance(each, Linear) and each.dp > 1 for each in operators):
        return []
    count = views.value(
        """SELECT count(*) FROM group_steps JOIN rank_layouts USING (rank)
        SEMI JOIN step_totals USING (rank, step) WHERE coalesce(groups, 1) < dp"""
    )
    message = (
        f"In {count:,} steps, some data-parallel groups' batches are not known. The experts' "
        "limits take them to be like the emptiest known one, and are wrong if they were not."
    )
    return [note("groups_assumed", message, count)] * bool(count)


def _context_notices(views: Views, models: Mapping[int, Model]) -> list[Notice]:
    """A mean context is the least that the longest can be."""
    contexts = ", ".join(
        f"({rank}, {each.context_tokens or 'NULL'})" for rank, each in models.items()
    )
    found = views.rows(
        f"""SELECT (coalesce(prefill_kv_tokens, 0) + coalesce(decode_kv_tokens, 0))
            // nullif(requests, 0) AS length, context, count(*) OVER () AS count
        FROM steps JOIN (VALUES {contexts}) AS model(rank, context) USING (rank)
        SEMI JOIN step_totals USING (rank, step)
        WHERE length > context ORDER BY ALL DESC LIMIT 1"""
    )
    return [
        warning(
            "context_exceeded",
            f"Some steps have contexts of {row['length']:,} tokens, and the model's is "
            f"{row['context']:,}. Check --model, unless the server extends it.",
            row["count"],
        )
        for row in found
    ]
