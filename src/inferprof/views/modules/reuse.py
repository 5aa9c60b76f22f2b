"""Lets all models and layouts with which the kernels are read alike share one reading of them."""

from functools import partial
from typing import TYPE_CHECKING

from inferprof.capture.cache import key_of
from inferprof.views import Views, cached_per_model, cached_per_reading, per_target

if TYPE_CHECKING:
    from inferprof.views.modules.advice import Doubts
    from inferprof.views.modules.placing import Places


@cached_per_reading
def placed(views: Views) -> list["Places"]:
    """For each of `runs_of`."""
    from inferprof.views.modules.placing import place_kernels

    return found.pop() if (found := _unstored(views)) else place_kernels(views)[0]


@cached_per_model
def reading(views: Views) -> str:
    """Tells this target's `rank_modules` from those of a target that gives other rows."""
    if views.capture.is_small:  # Its doubts would have to be found anew by each process.
        return key_of(views.identity_for("FROM rank_layouts"))
    from inferprof.views.modules.advice import advice_of
    from inferprof.views.target.named_model import named_models

    models, read = named_models(views).by_rank, partial(_read, views)
    doubts = views.pickled(["doubts of the first reading"], read)
    advice = {rank: advice_of(models.get(rank)) for rank in sorted(doubts)}
    if any(own.hints not in doubts[rank].alike for rank, own in advice.items()):
        doubts = views.pickled(["doubts", [own.hints for own in advice.values()]], read)
    return key_of((rank, doubts[rank].settled_by(own)) for rank, own in advice.items())


def _read(views: Views) -> dict[int, "Doubts"]:
    from inferprof.views.modules.placing import place_kernels

    places, doubts = place_kernels(views)
    _unstored(views).append(places)
    return doubts


@per_target
def _unstored(views: Views) -> list[list["Places"]]:
    return []
