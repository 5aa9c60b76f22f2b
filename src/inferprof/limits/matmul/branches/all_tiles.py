"""The fastest of ASW's legal tiles, or of its usual ones, for many matmuls at once.

This is `asw.py`'s work for a tile, over arrays: making a plan for each of a matmul's hundreds of
tiles takes thirty times as long. A test holds the two to the same winner.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.limits.chips.chip import KIB
from inferprof.limits.matmul.branches.asw import (
    ROUNDS_THAT_SPREAD_EVENLY,
    SHORTEST_ROW_BYTES,
    USUAL_ROW_BYTES,
    usual_sides,
)
from inferprof.limits.matmul.branches.base import ACCUMULATOR_BYTES, BLOCK, AscendMatmul
from inferprof.limits.matmul.plan import PipelineWork
from inferprof.limits.matmul.timing import time_pipeline

Numbers = NDArray[Any]


def _cdiv(size: Numbers, step: Numbers | int) -> Numbers:
    return np.asarray(np.ceil(size / step))


def fastest_tiles(matmuls: Sequence[AscendMatmul]) -> list[tuple[int, int]]:
    """Heights and widths. The matmuls have one chip and one dtype, and a K above 0."""
    columns = np.array([_facts(each) for each in matmuls], float).T
    return _fastest(matmuls[0], columns, _legal_tiles(matmuls[0], *columns[:3]), np.inf)


def fastest_usual_tiles(matmuls: Sequence[AscendMatmul]) -> list[tuple[int, int]]:
    """As `fastest_tiles`, among those that stand in for CANN's choice before the 950."""
    first, columns = matmuls[0], np.array([_facts(each) for each in matmuls], float).T
    m, n, widest, _, batch = columns[:5, :, None]
    heights, widths = np.array(usual_sides(first), float).T
    height = np.minimum(heights, _cdiv(m, BLOCK) * BLOCK)
    width = np.minimum(widths, np.minimum(_cdiv(n, BLOCK) * BLOCK, widest))
    counts = batch * _cdiv(m, height) * _cdiv(n, width)
    most = np.maximum(ROUNDS_THAT_SPREAD_EVENLY * first.cores, 2 * counts.min(axis=1))
    kept = counts <= most[:, None]
    tiles = kept.nonzero()[0], height[kept], width[kept]
    return _fastest(first, columns, tiles, first.elements(USUAL_ROW_BYTES))


def _fastest(
    like: AscendMatmul, columns: Numbers, tiles: tuple[Numbers, Numbers, Numbers], longest_k: float
) -> list[tuple[int, int]]:
    owner, height, width = tiles
    work = _work(like, columns[:, owner], height, width, longest_k)
    total_us = time_pipeline(work, like.chip, like.chip.tuning_for(like.problem.dtype)).total_us
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    fastest = np.flatnonzero(total_us == np.minimum.reduceat(total_us, starts)[owner])
    winners = fastest[np.diff(owner[fastest], prepend=-1) > 0]
    return [(int(height[at]), int(width[at])) for at in winners]


def _facts(matmul: AscendMatmul) -> tuple[float, ...]:
    problem = matmul.problem
    return (
        *(matmul.m, matmul.n, matmul.widest_tile, matmul.k, matmul.batch),
        *(matmul.k_inner, matmul.unbatched, problem.bias, problem.trans_a, problem.trans_b),
        *(problem.weight_element_bytes, problem.out_element_bytes, matmul.misaligned_share),
        *(problem.input_bytes, problem.weight_bytes, problem.output_bytes, matmul.conflict_share),
    )


def _legal_tiles(
    like: AscendMatmul, m: Numbers, n: Numbers, widest: Numbers
) -> tuple[Numbers, Numbers, Numbers]:
    """For each tile its matmul, height and width, in that order."""
    sides = np.arange(BLOCK, min(like.l0_half, like.l0c) // BLOCK + 1, BLOCK, dtype=float)
    tall, wide = (
        _cdiv(_cdiv(size, _cdiv(size, sides)), BLOCK) * BLOCK == sides
        for size in (m[:, None], n[:, None])
    )
    wide &= sides <= widest[:, None]
    heights, widths = np.nonzero(np.outer(sides, sides) <= like.l0c)
    owner, pair = np.nonzero(tall[:, heights] & wide[:, widths])
    return owner, sides[heights[pair]], sides[widths[pair]]


def _work(
    like: AscendMatmul, facts: Numbers, height: Numbers, width: Numbers, longest_k: float
) -> PipelineWork[Any]:
    m, n, _, k, batch, k_inner, unbatched, bias, trans_a, trans_b = facts[:10]
    w_bytes, out_bytes, misaligned_share = facts[10:13]
    input_bytes, weight_bytes, output_bytes, conflict_share = facts[13:]
    a_bytes, cores, ascend = like.problem.element_bytes, like.cores, like.ascend
    down, across = _cdiv(m, height), _cdiv(n, width)
    tiles = batch * down * across
    rounds = _cdiv(tiles, cores)
    left_over = tiles - (rounds - 1) * cores
    pieces = np.where((unbatched > 0) & (rounds > 1) & ascend.is_950, cores / left_over, 1)
    row = like.elements(SHORTEST_ROW_BYTES)
    sides = (height / np.where(trans_a, row, BLOCK), width / np.where(trans_b, BLOCK, row))
    cuts_m, cuts_n = _tail_cuts(np.floor(pieces), *map(np.floor, sides))
    rows, columns = np.minimum(height, m), np.minimum(width, n)
    whole_tiles = rounds - 1 + 1 / (cuts_m * cuts_n)
    cycles = _cdiv(k, ascend.k_per_cycle[like.problem.dtype])
    core_rows, core_columns = rows * (rounds - 1 + 1 / cuts_m), columns * (rounds - 1 + 1 / cuts_n)
    loaded_bytes = batch * (k * (m * across * a_bytes + n * down * w_bytes))
    return PipelineWork(
        input_bytes=input_bytes,
        weight_bytes=weight_bytes,
        output_bytes=output_bytes,
        loaded_bytes=np.maximum(loaded_bytes, input_bytes),
        partial_bytes=np.zeros(len(m)),
        misaligned_share=misaligned_share,
        conflict_share=conflict_share,
        core_share=np.minimum(tiles, cores) / cores,
        compute_us=whole_tiles * (height * width * cycles / (BLOCK * BLOCK * ascend.clock_mhz)),
        move_us=np.zeros(len(m)),
        core_loaded_bytes=k * (core_rows * a_bytes + core_columns * w_bytes),
        core_written_bytes=whole_tiles * rows * columns * out_bytes,
        commands=2 * rounds * _cdiv(k, _k_l1(like, k, k_inner, bias, height, width, longest_k)),
        rounds=rounds * height * width / like.l0c,
    )


def _tail_cuts(pieces: Numbers, most_m: Numbers, most_n: Numbers) -> tuple[Numbers, Numbers]:
    cuts_m, cuts_n = np.ones((2, len(pieces)))
    at = np.flatnonzero(pieces > 1)
    while len(at):
        more_m = (cuts_m[at] < most_m[at]) & ((cuts_m[at] + 1) * cuts_n[at] <= pieces[at])
        cuts_m[at] += more_m
        more_n = (cuts_n[at] < most_n[at]) & (cuts_m[at] * (cuts_n[at] + 1) <= pieces[at])
        cuts_n[at] += more_n
        at = at[more_m | more_n]
    return cuts_m, cuts_n


def _k_l1(
    like: AscendMatmul,
    k: Numbers,
    k_inner: Numbers,
    bias: Numbers,
    height: Numbers,
    width: Numbers,
    longest_k: float,
) -> Numbers:
    """As `k_steps.base_k` and `k_steps.steps_in_l1`: as much of K as fits, up to `longest_k`."""
    k16, line = _cdiv(k, BLOCK) * BLOCK, like.elements(256)
    fitting = np.floor(like.l0_half / np.maximum(height, width))
    short = np.minimum(2 ** np.floor(np.log2(fitting)), 128)
    lined = np.where(fitting >= line, np.floor(fitting / line) * line, short)
    depth = np.where(k_inner, lined, np.floor(fitting / BLOCK) * BLOCK)
    held_k = np.minimum(k, longest_k)
    depth = np.minimum(np.where(k16 <= fitting, k16, depth), _cdiv(held_k, BLOCK) * BLOCK)
    bias_bytes = bias * np.maximum(KIB, 2 * ACCUMULATOR_BYTES * width)
    room = np.floor((like.l1 - bias_bytes / like.problem.element_bytes) / 2)
    steps = np.minimum(np.floor(room / ((height + width) * depth)), _cdiv(held_k, depth))
    return np.asarray(steps * depth)
