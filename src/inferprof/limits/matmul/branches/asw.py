"""ASW: output tiles of all batches go round the cores, in an order that shares operands in L2."""

from inferprof.limits.matmul.branches import k_steps
from inferprof.limits.matmul.branches.base import (
    BLOCK,
    AscendMatmul,
    Condition,
    Variant,
    equal_batch,
)
from inferprof.limits.matmul.branches.tile_search import USUAL_SIDE, search_tile
from inferprof.limits.matmul.plan import Option, Plan
from inferprof.limits.matmul.rounding import cdiv, round_up

# Before the 950, CANN's choice is not known, and the fastest of these tiles stands in for it.
_USUAL_HEIGHTS = (16, 32, 64, 128, 256)
_USUAL_WIDTHS = (16, 32, 64, 96, 128, 192, 256)
USUAL_ROW_BYTES = 512
ROUNDS_THAT_SPREAD_EVENLY = 8
SHORTEST_ROW_BYTES = 128


def writes_via_ub(matmul: AscendMatmul, height: int, width: int) -> bool:
    """With a short K, writing misaligned rows straight from L0C would take longest."""
    row_bytes = matmul.n * matmul.problem.out_element_bytes
    misaligned = row_bytes > 256 and row_bytes % SHORTEST_ROW_BYTES != 0
    write_bound = matmul.k <= 256 <= matmul.m and matmul.tiles(height, width) > matmul.cores
    return (
        matmul.unbatched
        and misaligned
        and write_bound
        and matmul.ascend.vector_cores == 2 * matmul.cores
    )


def _tail_cuts(matmul: AscendMatmul, height: int, width: int) -> tuple[int, int]:
    """Cuts along M and N that spread the last round's tiles over the idle cores."""
    rounds, left_over = divmod(matmul.tiles(height, width), matmul.cores)
    if not (matmul.unbatched and matmul.ascend.is_950 and rounds and left_over):
        return 1, 1
    shortest_row = matmul.elements(SHORTEST_ROW_BYTES)
    most_m = height // (shortest_row if matmul.problem.trans_a else BLOCK)
    most_n = width // (BLOCK if matmul.problem.trans_b else shortest_row)
    pieces = matmul.cores // left_over
    cuts_m = cuts_n = 1
    while True:
        before = cuts_m, cuts_n
        cuts_m += cuts_m < most_m and (cuts_m + 1) * cuts_n <= pieces
        cuts_n += cuts_n < most_n and cuts_m * (cuts_n + 1) <= pieces
        if (cuts_m, cuts_n) == before:
            return before


def _option(matmul: AscendMatmul, height: int, width: int, depth: int, k_l1: int) -> Option:
    down, across = cdiv(matmul.m, height), cdiv(matmul.n, width)
    tiles = matmul.batch * down * across
    rounds = cdiv(tiles, matmul.cores)
    cuts_m, cuts_n = _tail_cuts(matmul, height, width)
    plan = Plan(
        variant="asw_basic" if matmul.equal_batch else "asw_broadcast",
        folded_into=matmul.folded_into,
        used_cores=min(tiles, matmul.cores),
        rounds=rounds,
        split_m=down,
        split_n=across,
        m_l1=height,
        n_l1=width,
        k_l1=k_l1,
        base_m=height,
        base_n=width,
        base_k=depth,
        single_core_k=matmul.k,
        m_tail_split=cuts_m,
        n_tail_split=cuts_n,
        l1_buffers=4 if 4 * (height + width) * k_l1 <= k_steps.l1_beside_bias(matmul, width) else 2,
        l0c_buffers=2 if 2 * height * width <= matmul.l0c else 1,
        fixpipe_via_ub=writes_via_ub(matmul, height, width),
    )
    rows, columns = min(height, matmul.m), min(width, matmul.n)
    whole_tiles = rounds - 1 + 1 / (cuts_m * cuts_n)
    work = matmul.work(
        core_share=plan.used_cores / matmul.cores,
        tile_outputs=rounds * height * width,
        compute_us=whole_tiles * matmul.cube_us(height, width, matmul.k),
        commands=2 * rounds * cdiv(matmul.k, k_l1),
        loaded_bytes=matmul.batch * matmul.slab_bytes(matmul.m * across, matmul.n * down),
        core_loaded_bytes=matmul.slab_bytes(
            rows * (rounds - 1 + 1 / cuts_m), columns * (rounds - 1 + 1 / cuts_n)
        ),
        core_written_bytes=whole_tiles * rows * columns * matmul.problem.out_element_bytes,
    )
    return Option(plan, work)


def _filled_option(matmul: AscendMatmul, height: int, width: int, longest_k: int) -> Option:
    """With as much of K in L1 as fits, up to `longest_k`."""
    depth = min(k_steps.base_k(matmul, height, width), round_up(longest_k, BLOCK))
    steps = min(k_steps.steps_in_l1(matmul, height, width, depth), cdiv(longest_k, depth))
    return _option(matmul, height, width, depth, steps * depth)


def _usual_options(matmul: AscendMatmul) -> list[Option]:
    longest_k = min(matmul.k, matmul.elements(USUAL_ROW_BYTES))
    tiles = [matmul.fastest_usual_tile] if matmul.fastest_usual_tile else _usual_tiles(matmul)
    return [_filled_option(matmul, *tile, longest_k) for tile in tiles]


def usual_sides(matmul: AscendMatmul) -> list[tuple[int, int]]:
    """Before they are cut to the matmul's own."""
    smallest = matmul.chip.tuning_for(matmul.problem.dtype).smallest_tile
    return [
        (height, width)
        for height in _USUAL_HEIGHTS
        for width in _USUAL_WIDTHS
        if height >= smallest and width >= smallest and height * width <= matmul.l0c
    ]


def _usual_tiles(matmul: AscendMatmul) -> list[tuple[int, int]]:
    tiles = (
        (min(height, matmul.m16), min(width, matmul.n16, matmul.widest_tile))
        for height, width in usual_sides(matmul)
    )
    counts = {tile: matmul.tiles(*tile) for tile in tiles}
    # Small tiles pay in traffic for an even spread, which many rounds give anyway.
    most = max(ROUNDS_THAT_SPREAD_EVENLY * matmul.cores, 2 * min(counts.values()))
    return [tile for tile, count in counts.items() if count <= most]


def _basic_options(matmul: AscendMatmul) -> list[Option]:
    if not matmul.ascend.is_950:
        return _usual_options(matmul)
    height, width, _ = search_tile(matmul)
    depth = k_steps.base_k(matmul, height, width)
    if matmul.unbatched and not writes_via_ub(matmul, height, width):
        steps = min(k_steps.MOST_STEPS_IN_L1, k_steps.steps_in_l1(matmul, height, width, depth))
        return [_option(matmul, height, width, depth, steps * depth)]
    return [
        _option(matmul, height, width, depth, k_steps.efficient_k_l1(matmul, height, width, depth))
    ]


def _broadcast_options(matmul: AscendMatmul) -> list[Option]:
    if not matmul.ascend.is_950:
        return _usual_options(matmul)
    height = min(USUAL_SIDE, matmul.l0c // USUAL_SIDE, matmul.m16)
    width, depth = (
        min(USUAL_SIDE, matmul.n16, matmul.widest_tile),
        min(matmul.elements(128), matmul.k16),
    )
    return [
        _option(matmul, height, width, depth, k_steps.efficient_k_l1(matmul, height, width, depth))
    ]


def _useful_sides(size: int, longest: int) -> list[int]:
    """A side is of no use where a shorter one gives as few tiles."""
    counts = {cdiv(size, side) for side in range(BLOCK, longest + 1, BLOCK)}
    return sorted({round_up(cdiv(size, count), BLOCK) for count in counts})


def _all_options(matmul: AscendMatmul) -> list[Option]:
    if matmul.fastest_tile:
        return [_filled_option(matmul, *matmul.fastest_tile, matmul.k)]
    longest = min(matmul.l0_half, matmul.l0c) // BLOCK
    widths = _useful_sides(matmul.n, min(longest, matmul.widest_tile))
    return [
        _filled_option(matmul, height, width, matmul.k)
        for height in _useful_sides(matmul.m, longest)
        for width in widths
        if height * width <= matmul.l0c
    ]


def _is_broadcast(matmul: AscendMatmul) -> list[Condition]:
    return [Condition("a batch axis is broadcast", not matmul.equal_batch)]


ASW_BASIC = Variant(
    "asw_basic", "asw", lambda matmul: [equal_batch(matmul)], _basic_options, _all_options
)
ASW_BROADCAST = Variant("asw_broadcast", "asw", _is_broadcast, _broadcast_options, _all_options)
