"""One cost for each distinct call on each chip, and for each step's paged attention."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from inferprof.limits.chips import Chip
from inferprof.limits.model.architecture import Attention, Batch
from inferprof.limits.model.reachable import reachable_us
from inferprof.limits.operators import Call, costs
from inferprof.views import Views
from inferprof.views.kernels.groups import SHARED_CALLS
from inferprof.views.steps.batch_arrays import bounds, steps_to_cost
from inferprof.views.target.chips import chips
from inferprof.views.target.model import served_models

# One kernel's name may show TF32 where the others' do not, so the lowest limit holds.
_SPLIT_CALLS = f"""
    WITH several AS ({SHARED_CALLS}),
    keyed AS (
        SELECT rank, call, duration_ns, hash(call_of(kernels)) AS work
        FROM kernels SEMI JOIN several USING (rank, call) WHERE kind = 'compute')
    SELECT rank, call, arg_min(work, limit_us) AS work, sum(duration_ns) AS call_ns
    FROM keyed LEFT JOIN kernel_costs USING (rank, work)
    GROUP BY ALL HAVING count(limit_us) > 0"""


def kernel_costs(views: Views) -> Iterator[list[dict[str, Any]] | dict[str, Any]]:
    yield (by_shapes := list(_call_costs(views)))
    yield from _attention_costs(views, {row["work"] for row in by_shapes if row["attends"]})


def split_calls(views: Views) -> str | list[Any]:
    """It goes through all kernels, so it is spared where it would find nothing."""
    needed = views.value(
        """SELECT EXISTS (FROM kernel_costs)
            AND EXISTS (FROM kernel_groups WHERE kind = 'compute' AND unit IS NULL)"""
    )
    return _SPLIT_CALLS if needed else []


def _call_costs(views: Views) -> Iterator[dict[str, Any]]:
    ranks_by_chip: dict[Chip, list[int]] = defaultdict(list)
    for rank, found in chips(views).items():
        ranks_by_chip[found.chip].append(rank)
    for chip, ranks in ranks_by_chip.items():
        distinct = views.rows(
            f"""SELECT call_of(kernel_groups) AS call, hash(call) AS work,
                list(DISTINCT rank) AS ranks
            FROM kernel_groups WHERE kind = 'compute' AND rank IN {ranks}
                AND type NOT NULL AND input_shapes NOT NULL AND input_dtypes NOT NULL
            GROUP BY ALL"""
        )
        calls = [Call(**row["call"]) for row in distinct]
        known = costs(calls, chip)
        for row, call in zip(distinct, calls, strict=True):
            if cost := known.get(call):
                cells = {"work": row["work"], "attends": call.kernel_class == "attention"}
                yield from ({"rank": rank, **cells, **cost._asdict()} for rank in row["ranks"])


def _attention_costs(views: Views, work_with_cost: set[int]) -> Iterator[dict[str, Any]]:
    """Paged attention's shapes are those of the KV pool, but its step may know the lengths."""
    if not served_models(views).by_rank:
        return
    timed = views.arrays(
        f"""SELECT rank, step, hash('attention', step) AS work, step_ns, devices
        FROM step_attention ANTI JOIN cut_steps USING (rank, step)
        WHERE NOT list_has_any(works, {sorted(work_with_cost)}::UBIGINT[])"""
    )
    for model, chip, steps in steps_to_cost(views):
        own, places = steps.among(timed)
        row = {name: cells[places] for name, cells in timed.items()}
        layers = {
            each: count * row["devices"]
            for each, count in model.operators.items()
            if isinstance(each, Attention)
        }
        if layers and steps.has_lengths:
            yield row | _total(layers, steps.at(own).batch, chip)


def _total(layers: Mapping[Attention, Any], batch: Batch, chip: Chip) -> dict[str, Any]:
    """Of kinds of attention that run one after another, each so many times."""
    works = [(each.work(batch, chip), times) for each, times in layers.items()]
    figures = {
        "limit_us": [times * work.limit_us(chip) for work, times in works],
        "predicted_us": [times * reachable_us(each, batch, chip) for each, times in layers.items()],
        "cached_limit_us": [times * work.cached_limit_us(chip) for work, times in works],
        "flops": [times * work.flops for work, times in works],
        "moved_bytes": [times * work.moved_bytes for work, times in works],
    }
    bound = bounds(figures["limit_us"], [work.is_compute_bound(chip) for work, _ in works])
    return {name: sum(each) for name, each in figures.items()} | {"bound": bound}
