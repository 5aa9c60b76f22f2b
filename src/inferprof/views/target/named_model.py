"""The model that the user or the recording names, as each rank holds it. It is not yet checked."""

from functools import cache
from typing import NamedTuple

from inferprof.capture.notices import Notice, note, warning
from inferprof.errors import InputError
from inferprof.limits.layout import Layout
from inferprof.limits.model import Config, Dtypes, Model, read_model
from inferprof.views import Views, per_model
from inferprof.views.target.layout import layout_notices, rank_layouts


class Models(NamedTuple):
    by_rank: dict[int, Model]
    notices: list[Notice]
    """What they assume, or why there are none."""


def named_config(views: Views) -> Config | None:
    if views.target.model is not None:
        return Config.load(views.target.model)
    recorded = views.metadata.get("model_config")
    return None if recorded is None else Config.parse(recorded, "The recording's model")


def chosen_dtypes(views: Views) -> Dtypes:
    target, recorded = views.target, views.metadata
    weights = target.weight_dtype or recorded.get("weight_dtype")
    head = weights if "weight_dtype" in recorded else None
    activations, products = recorded.get("activation_dtype"), recorded.get("product_dtype")
    return Dtypes(weights, target.kv_dtype, activations, head, products=products)


@per_model
def named_models(views: Views) -> Models:
    """Raises InputError for a wrong option. A model that is not understood only gives no limits."""
    if (config := named_config(views)) is None:
        return Models({}, [])
    if _has_several_models(views):
        message = (
            "The runs differ in their model or its weights' type, so only recorded shapes give "
            "limits. Open one run's files alone."
        )
        return Models({}, [warning("several_models", message)])
    dtypes = chosen_dtypes(views)

    @cache
    def share(layout: Layout, stage: int) -> Model:
        return read_model(config, layout, dtypes, stage)

    layouts = rank_layouts(views)
    try:
        by_rank = {rank: share(each.layout, each.stage) for rank, each in layouts.items()}
    except InputError as error:
        if _is_an_options_fault(views, config):
            raise
        cause = str(error).partition("\n")[0]
        return Models({}, [warning("model_unreadable", f"The model gives no limits. {cause}")])
    notices = layout_notices(views)
    if views.target.model is not None and by_rank:
        precisions = next(iter(by_rank.values())).precisions
        message = f"Limits assume {precisions}; --weight-dtype and --kv-dtype change that."
        notices.insert(0, note("model_assumed", message))
    if any(model.judged_by_fields for model in by_rank.values()):
        message = (
            f"The model type {config.text('model_type')} is not a known one. Its limits take it "
            "for the usual decoder that its fields describe."
        )
        notices.append(note("model_judged_by_fields", message))
    return Models(by_rank, notices)


def _has_several_models(views: Views) -> bool:
    return "model_config" in views.metadata and bool(
        views.value(
            """SELECT true FROM metadata WHERE key IN ('model_config', 'weight_dtype')
            GROUP BY key HAVING count(DISTINCT value) > 1"""
        )
    )


def _is_an_options_fault(views: Views, config: Config) -> bool:
    try:
        read_model(config)
    except InputError:
        return False
    return bool(views.target.given.keys() - {"chip", "model"})
