"""Numbers the layers through a pipeline's stages."""

from collections import defaultdict
from typing import Any

from inferprof.views import Views, cached_per_model, cached_per_reading
from inferprof.views.target.layout import rank_layouts


@cached_per_model
def first_layers(views: Views) -> dict[int, int]:
    """By rank. A stage goes on from the last layer that any rank of the stage before has."""
    layouts = rank_layouts(views)
    last_own = _last_own_layers(views) if any(each.stage for each in layouts.values()) else {}
    ends: dict[tuple[str | None, int], int] = defaultdict(int)
    firsts = dict.fromkeys(layouts, 0)
    for rank, own in sorted(layouts.items(), key=lambda each: each[1].stage):
        firsts[rank] = first = ends[own.instance, own.stage - 1]
        # A lone layer 0 may be a coincidence of names.
        if rank in last_own and (last := first + last_own[rank]):
            ends[own.instance, own.stage] = max(ends[own.instance, own.stage], last + 1)
    return firsts


def first_layer_rows(views: Views) -> str | list[Any]:
    rows = ", ".join(map(str, first_layers(views).items()))
    return f"FROM (VALUES {rows}) AS firsts(rank, first_layer)" if rows else []


@cached_per_reading
def _last_own_layers(views: Views) -> dict[int, int]:
    found = views.rows(
        "SELECT rank, max(own_layer) AS last FROM rank_modules WHERE own_layer NOT NULL GROUP BY 1"
    )
    return {row["rank"]: row["last"] for row in found}
