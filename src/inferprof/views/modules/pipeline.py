"""Numbers the layers through a pipeline's stages."""

from collections import defaultdict
from typing import Any

from inferprof.views import Views, cached_per_model, cached_per_reading
from inferprof.views.target.layout import rank_layouts


@cached_per_model
def first_layers(views: Views) -> dict[int, int]:
    """By rank. A stage goes on from the last layer that any rank of the stage before has."""
    layouts = rank_layouts(views)
    held = own_layers(views) if any(each.stage for each in layouts.values()) else {}
    ends: dict[tuple[str | None, int], int] = defaultdict(int)
    firsts = dict.fromkeys(layouts, 0)
    for rank, own in sorted(layouts.items(), key=lambda each: each[1].stage):
        firsts[rank] = first = ends[own.instance, own.stage - 1]
        # A lone layer 0 may be a coincidence of names.
        if rank in held and (last := first + held[rank][-1]):
            ends[own.instance, own.stage] = max(ends[own.instance, own.stage], last + 1)
    return firsts


def first_layer_rows(views: Views) -> str | list[Any]:
    rows = ", ".join(map(str, first_layers(views).items()))
    return f"FROM (VALUES {rows}) AS firsts(rank, first_layer)" if rows else []


@cached_per_reading
def own_layers(views: Views) -> dict[int, range]:
    """By rank, from its least `own_layer` to its greatest."""
    from inferprof.views.modules.reuse import placed
    from inferprof.views.modules.runs import runs_of

    ends: dict[int, list[int]] = defaultdict(list)
    for run, places in zip(runs_of(views), placed(views), strict=True):
        if len(layers := places.layer[places.layer >= 0]):
            ends[run.rank] += [int(layers.min()), int(layers.max())]
    return {rank: range(min(own), max(own) + 1) for rank, own in ends.items()}
