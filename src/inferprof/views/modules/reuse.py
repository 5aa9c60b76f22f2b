"""Lets all models and layouts with which the kernels are read alike share one reading of them."""

from typing import TYPE_CHECKING, Any

from inferprof.capture.cache import key_of
from inferprof.views import Views, cached_per_capture, cached_per_model, per_model
from inferprof.views.target.layout import rank_layouts

if TYPE_CHECKING:
    from inferprof.views.modules.advice import Doubts


def kernel_modules(views: Views) -> Any:
    from inferprof.views.modules.placing import place_kernels

    return rows.pop() if (rows := _unstored(views)) else place_kernels(views)[0]


@cached_per_model
def reading(views: Views) -> str:
    """Tells this target's `kernel_modules` from those of a target that gives other rows."""
    if views.capture.is_small:  # Its doubts would have to be found anew by each process.
        return key_of(views.identity_for("FROM rank_layouts"))
    from inferprof.views.modules.advice import advice_of
    from inferprof.views.target.named_model import named_models

    models, layouts = named_models(views).by_rank, rank_layouts(views)
    return key_of(
        (rank, own.instance, own.stage, doubts.settled_by(advice_of(models.get(rank))))
        for rank, doubts in sorted(_doubts(views).items())
        for own in [layouts[rank]]
    )


@cached_per_capture
def _doubts(views: Views) -> dict[int, "Doubts"]:
    """Those of the first reading, under whichever target that was."""
    from inferprof.views.modules.placing import place_kernels

    rows, doubts = place_kernels(views)
    _unstored(views).append(rows)
    return doubts


@per_model
def _unstored(views: Views) -> list[Any]:
    return []
