"""Linear layers. Threads share the panels into which the weights were packed."""

from typing import Any

import numpy as np

from inferprof.engine.backends.cpu.jit import Array, inlined, kernel, pointer, routine
from inferprof.engine.backends.cpu.pool import job, run
from inferprof.engine.backends.cpu.products import PANEL
from inferprof.engine.backends.cpu.tile import (
    STREAMS,
    TILE_ROWS,
    multiply_panel,
    multiply_streams,
    tile_rows,
)

_STREAMED_ROWS = len(STREAMS)
# The rows that stay in the second-level cache while the panels pass.
_BLOCK_ROWS = 12 * TILE_ROWS
_PANELS_PER_TASK = 4


@kernel
def linear(
    board: Array, threads: int, x: Array, scales: Array, panels: Array, affine: Array, out: Array
) -> None:
    """`scales` has one for each row of `x`, or is empty."""
    row_blocks = -(-len(x) // _BLOCK_ROWS)
    # Memory is read fastest in long runs. Where arithmetic is the limit, balance matters more.
    parts = threads if len(x) <= _STREAMED_ROWS else -(-len(panels) // _PANELS_PER_TASK)
    run(board, job(_linear_task, (parts, x, scales, panels, affine, out)), row_blocks * parts)


@routine
def _linear_task(
    task: int, parts: int, x: Array, scales: Array, panels: Array, affine: Array, out: Array
) -> None:
    """One block of rows times one part of the panels."""
    row_block, part = divmod(task, parts)
    top, bottom = row_block * _BLOCK_ROWS, min((row_block + 1) * _BLOCK_ROWS, len(x))
    first, last = part * len(panels) // parts, (part + 1) * len(panels) // parts
    rest = _stream_panels(x, panels, out, first, last) if len(x) <= _STREAMED_ROWS else first
    _tile_panels(x, panels, out, top, bottom, rest, last)
    if affine.size:
        for row in range(top, bottom):
            scale = scales[row] if scales.size else np.float32(1)
            for column in range(np.uint64(first * PANEL), np.uint64(last * PANEL)):
                out[row, column] = _scaled(
                    out[row, column], scale, affine[0, column], affine[1, column]
                )


@inlined
def _scaled(total: Any, row_scale: Any, column_scale: Any, bias: Any) -> Any:
    """Apart from its loop, which would be free to multiply in any order."""
    return total * row_scale * column_scale + bias


@routine
def _stream_panels(x: Array, panels: Array, out: Array, first: int, last: int) -> int:
    """Read equally long runs of panels side by side. Returns the first panel left over."""
    depth, width, size = x.shape[1], out.shape[1], panels.shape[1] * panels.shape[2]
    streams = STREAMS[len(x) - 1]
    length = (last - first) // streams
    for panel in range(first, first + length):
        sums, weights = pointer(out, panel * PANEL), pointer(panels, panel * size)
        multiply_streams(len(x), (sums, width, pointer(x, 0), depth, weights, depth, length))
    return first + length * streams


@routine
def _tile_panels(
    x: Array, panels: Array, out: Array, top: int, bottom: int, first: int, last: int
) -> None:
    depth, width, size = x.shape[1], out.shape[1], panels.shape[1] * panels.shape[2]
    tiles = -(-(bottom - top) // tile_rows(panels))
    step = -(-panels.strides[1] // tiles)
    for panel in range(first, last):
        weights = pointer(panels, panel * size)
        for tile in range(tiles):
            # Tiles are of nearly equal height, and each fetches its share of the next panel.
            row = top + tile * (bottom - top) // tiles
            rows = top + (tile + 1) * (bottom - top) // tiles - row
            sums, inputs = pointer(out, row * width + panel * PANEL), pointer(x, row * depth)
            upcoming = pointer(panels, (panel + 1) * size + tile * size // tiles)
            multiply_panel(
                rows, (sums, width, inputs, depth, weights, depth, False, upcoming, step)
            )
