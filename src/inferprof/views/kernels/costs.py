"""One cost for each distinct call on each chip, and for each step's paged attention."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from inferprof.limits.chips import Chip
from inferprof.limits.model.architecture import Attention
from inferprof.limits.operators import Call, Cost, costs
from inferprof.views import Views
from inferprof.views.steps.batches import step_batches
from inferprof.views.target.chips import chips
from inferprof.views.target.model import served_models

# One kernel's name may show TF32 where the others' do not, so the lowest limit holds.
_SPLIT_CALLS = """
    WITH several AS (
        SELECT rank, call FROM kernels WHERE kind = 'compute' AND call NOT NULL AND unit IS NULL
        GROUP BY ALL HAVING count(*) > 1),
    keyed AS (
        SELECT rank, call, duration_ns, hash(call_of(kernels)) AS work
        FROM kernels SEMI JOIN several USING (rank, call) WHERE kind = 'compute')
    SELECT rank, call, arg_min(work, limit_us) AS work, sum(duration_ns) AS call_ns
    FROM keyed LEFT JOIN kernel_costs USING (rank, work)
    GROUP BY ALL HAVING count(limit_us) > 0"""


def kernel_costs(views: Views) -> list[dict[str, Any]]:
    by_shapes = list(_call_costs(views))
    attending = {row["work"] for row in by_shapes if row["attends"]}
    return [*by_shapes, *_attention_costs(views, attending)]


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
    if not (models := served_models(views).by_rank):
        return
    by_rank = {rank: found for rank, found in chips(views).items() if rank in models}
    attending = views.rows(
        f"""SELECT rank, step, hash('attention', step) AS work, sum(duration_ns)::BIGINT AS step_ns,
            count(DISTINCT coalesce(device, 0)) AS devices
        FROM kernels ANTI JOIN cut_steps USING (rank, step)
        WHERE class = 'attention' AND kind = 'compute' AND draft IS NOT true
        GROUP BY ALL
        HAVING NOT bool_or(
            list_contains({sorted(work_with_cost)}::UBIGINT[], hash(call_of(kernels))))"""
    )
    by_step = {(row["rank"], row["step"]): row for row in attending}
    for rank, step, batch, has_lengths in step_batches(views):
        if rank in by_rank and has_lengths and (row := by_step.get((rank, step))):
            chip = by_rank[rank].chip
            layers = [
                (Cost.of(each.work(batch, chip), chip), count * row["devices"])
                for each, count in models[rank].operators.items()
                if isinstance(each, Attention)
            ]
            if layers:
                yield row | Cost.total(layers)._asdict()
