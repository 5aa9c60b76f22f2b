"""Three ways to choose among the same branches. Each gives a shortlist; its fastest plan wins."""

from collections.abc import Sequence
from typing import Literal

from inferprof.limits.chips import Chip
from inferprof.limits.matmul.branches import fold
from inferprof.limits.matmul.branches.all_tiles import fastest_tiles, fastest_usual_tiles
from inferprof.limits.matmul.branches.asw import ASW_BASIC, ASW_BROADCAST
from inferprof.limits.matmul.branches.base import AscendMatmul, Branch, Variant
from inferprof.limits.matmul.branches.full_load import HOLD_A, HOLD_W
from inferprof.limits.matmul.branches.iter_batch import ITER_BATCH, ITER_BATCH_BROADCAST
from inferprof.limits.matmul.branches.merge_batch import MERGE_BATCH
from inferprof.limits.matmul.branches.special import K_ONE, K_ZERO, VECTOR_MUL, VECTOR_MULTI_MUL
from inferprof.limits.matmul.branches.stream_k import STREAM_K
from inferprof.limits.matmul.plan import Option, Plan
from inferprof.limits.matmul.problem import Matmul

Policy = Literal["tree", "cann", "best"]

# The orders in which CANN's two operators try their kernels
_MATMUL_V3 = (K_ZERO, VECTOR_MUL, VECTOR_MULTI_MUL, STREAM_K, HOLD_A, HOLD_W, ASW_BASIC)
_BATCH_MATMUL_V3 = (
    *(K_ZERO, K_ONE, STREAM_K, MERGE_BATCH, ITER_BATCH_BROADCAST, ITER_BATCH),
    *(HOLD_A, HOLD_W, ASW_BASIC, ASW_BROADCAST),
)
_BRANCHES = {variant.name: variant.branch for variant in _MATMUL_V3 + _BATCH_MATMUL_V3}
# For fewer matmuls, a plan for each usual tile is the quicker way to the fastest.
_FEWEST_FOR_ARRAYS = 4


def jobs_for(problem: Matmul, chip: Chip, policy: Policy) -> list[AscendMatmul]:
    """The matmul as the policy folds it. Only `best` tries more than one way."""
    side = fold.foldable_side(problem)
    if side is None or policy == "tree":
        return [AscendMatmul(problem, chip, side)]
    # CANN folds only into M, and stays in its batched operator when it does.
    as_cann = AscendMatmul(problem, chip, "m" if side == "m" else None)
    as_cann.unbatched = False
    if policy == "cann":
        return [as_cann]
    return [
        AscendMatmul(problem, chip, side),
        as_cann,
        *([AscendMatmul(problem, chip)] if side == "m" else []),
    ]


def candidates(matmul: AscendMatmul) -> Sequence[Variant]:
    """The variants that could run a matmul, in CANN's order."""
    if matmul.k == 0:
        return (K_ZERO,)
    return _MATMUL_V3 if matmul.unbatched else _BATCH_MATMUL_V3


def shortlist(problem: Matmul, chip: Chip, policy: Policy) -> Sequence[Option]:
    """The first of several equally fast plans wins."""
    return _options(jobs_for(problem, chip, policy), policy)


def shortlists(problems: Sequence[Matmul], chip: Chip, policy: Policy) -> list[Sequence[Option]]:
    """For matmuls of one dtype. As `shortlist`, but without ASW's tiles that cannot win."""
    jobs = [jobs_for(problem, chip, policy) for problem in problems]
    tiled = [matmul for own in jobs for matmul in own if matmul.k]
    if tiled and policy == "best":
        for matmul, tile in zip(tiled, fastest_tiles(tiled), strict=True):
            matmul.fastest_tile = tile
    if len(tiled) >= _FEWEST_FOR_ARRAYS and not tiled[0].ascend.is_950:
        for matmul, tile in zip(tiled, fastest_usual_tiles(tiled), strict=True):
            matmul.fastest_usual_tile = tile
    return [_options(own, policy) for own in jobs]


def _options(jobs: Sequence[AscendMatmul], policy: Policy) -> Sequence[Option]:
    if policy == "tree":
        return _tree(jobs[0])
    if policy == "cann":
        return _first_legal(jobs[0], candidates(jobs[0]), for_cann=True)
    return [option for matmul in jobs for option in _every_legal(matmul)]


def branch_of(problem: Matmul, plan: Plan, policy: Policy) -> Branch:
    if problem.batch == 1 or plan.folded_into or (policy == "tree" and fold.entry(problem).passed):
        return "matmul"
    return _BRANCHES[plan.variant]


def _tree(matmul: AscendMatmul) -> Sequence[Option]:
    if matmul.unbatched:
        return _first_legal(matmul, _MATMUL_V3)
    if 1 in (matmul.batch_a, matmul.batch_b):
        return _first_legal(matmul, (K_ZERO, HOLD_A, HOLD_W, ASW_BASIC, ASW_BROADCAST))
    if matmul.k <= 1:
        return _first_legal(matmul, (K_ZERO, K_ONE))
    if matmul.batch >= matmul.cores and matmul.equal_batch:
        legal = [way for way in (MERGE_BATCH, ITER_BATCH) if way.is_legal(matmul, for_cann=False)]
        return [option for variant in legal or [ASW_BASIC] for option in variant.options(matmul)]
    return _first_legal(matmul, (STREAM_K, ASW_BASIC, ASW_BROADCAST))


def _first_legal(
    matmul: AscendMatmul, variants: Sequence[Variant], for_cann: bool = False
) -> Sequence[Option]:
    variant = next(variant for variant in variants if variant.is_legal(matmul, for_cann=for_cann))
    if variant is STREAM_K and matmul.unbatched and not matmul.ascend.is_950:
        # When the older chips split K is not known, so the model decides.
        return [*variant.options(matmul), *ASW_BASIC.options(matmul)]
    return variant.options(matmul)


def _every_legal(matmul: AscendMatmul) -> list[Option]:
    legal = [variant for variant in candidates(matmul) if variant.is_legal(matmul, for_cann=False)]
    return [option for way in legal for option in (*way.options(matmul), *way.more_options(matmul))]
