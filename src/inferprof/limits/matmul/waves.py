"""Matmuls off Ascend: output tiles go to the cores in waves, and a library picks the tile."""

from collections.abc import Sequence

import numpy as np

from inferprof.limits.chips import Chip
from inferprof.limits.matmul.plan import Floats, PipelineWork, Plan
from inferprof.limits.matmul.problem import Matmul
from inferprof.limits.matmul.rounding import cdiv

_TILE_HEIGHTS = (16, 32, 64, 128, 256)
_TILE_WIDTHS = (32, 64, 128, 256)
_MAX_TILE_ELEMENTS = 128 * 256  # accumulators that fit a multiprocessor's registers
_CPU_TILES = [(height, 64) for height in (1, 4, 16, 64)]
_STEP_BYTES = 128  # of each row, in one step along K
_K_ALIGNMENT = 32
_SHORTEST_K_SLICE = 512


class Waves:
    """Every tile of the library for each matmul, with K whole and with K split over idle cores.

    Arrays have a row per matmul and a column per way to run it.
    """

    def __init__(self, problems: Sequence[Matmul], chip: Chip, smallest_tile: int) -> None:
        self._problems, self._cores = problems, chip.cores
        self._tiles = 2 * (_CPU_TILES if chip.kind == "cpu" else _gpu_tiles(smallest_tile))
        batch, m, n, k, a_bytes, w_bytes, out_bytes, inputs, weights, peak = _columns(
            problems, chip
        )
        tile_m, tile_n = np.array(self._tiles, dtype=float).T
        down, across = np.ceil(m / tile_m), np.ceil(n / tile_n)
        tiles = batch * down * across

        splits = np.maximum(np.minimum(chip.cores // tiles, k // _SHORTEST_K_SLICE), 1)
        splits[:, : len(self._tiles) // 2] = 1
        waves = np.ceil(tiles * splits / chip.cores)
        depth = np.ceil(k / splits / _K_ALIGNMENT) * _K_ALIGNMENT
        rows, columns = np.minimum(tile_m, m), np.minimum(tile_n, n)
        self._splits = splits

        def flat(values: Floats) -> Floats:
            return np.broadcast_to(values, tiles.shape).ravel()

        self.starts = np.arange(len(problems)) * len(self._tiles)
        self.work = PipelineWork(
            input_bytes=flat(inputs),
            weight_bytes=flat(weights),
            output_bytes=flat(batch * m * n * out_bytes),
            loaded_bytes=flat(batch * k * (m * a_bytes * across + n * w_bytes * down)),
            partial_bytes=flat((splits > 1) * splits * batch * m * n * 4),
            misaligned_share=np.zeros(tiles.size),
            conflict_share=np.zeros(tiles.size),
            core_share=np.ones(tiles.size),
            compute_us=flat(waves * 2 * tile_m * tile_n * depth * chip.cores / peak * 1e6),
            move_us=np.zeros(tiles.size),
            core_loaded_bytes=flat(waves * k / splits * (rows * a_bytes + columns * w_bytes)),
            core_written_bytes=flat(waves * rows * columns * out_bytes),
            commands=flat(waves * np.ceil(depth * a_bytes / _STEP_BYTES)),
            rounds=flat(waves),
        )

    def plan(self, position: int) -> Plan:
        row, column = divmod(position, len(self._tiles))
        problem, (tile_m, tile_n) = self._problems[row], self._tiles[column]
        down, across = cdiv(problem.m, tile_m), cdiv(problem.n, tile_n)
        splits = int(self._splits[row, column])
        return Plan(
            variant="tiled" if splits == 1 else "split_k",
            used_cores=min(problem.batch * down * across * splits, self._cores),
            rounds=int(self.work.rounds[position]),
            split_m=down,
            split_n=across,
            split_k=splits,
            base_m=tile_m,
            base_n=tile_n,
            single_core_k=cdiv(problem.k, splits),
        )


def _gpu_tiles(smallest_tile: int) -> list[tuple[int, int]]:
    return [
        (height, width)
        for height in _TILE_HEIGHTS
        for width in _TILE_WIDTHS
        if min(height, width) >= smallest_tile and height * width <= _MAX_TILE_ELEMENTS
    ]


def _columns(problems: Sequence[Matmul], chip: Chip) -> Floats:
    rows = [
        (
            *(problem.batch, problem.m, problem.n, problem.k),
            *(problem.element_bytes, problem.weight_element_bytes, problem.out_element_bytes),
            *(problem.input_bytes, problem.weight_bytes, chip.peak_flops(problem.dtype)),
        )
        for problem in problems
    ]
    return np.array(rows, dtype=float).T[:, :, np.newaxis]
