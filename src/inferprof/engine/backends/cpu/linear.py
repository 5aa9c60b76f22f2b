"""Linear layers: weights are packed once into panels, and threads share the panels."""

from typing import NamedTuple

import numpy as np
from llvmlite import binding

from inferprof.engine.backends.cpu.jit import Array, kernel, pointer, routine
from inferprof.engine.backends.cpu.memory import Arena
from inferprof.engine.backends.cpu.pool import job, run
from inferprof.engine.backends.cpu.tile import (
    PANEL,
    STREAMS,
    TILE_ROWS,
    multiply_panel,
    multiply_streams,
)

_STREAMED_ROWS = 2
# The rows that stay in the second-level cache while the panels pass.
_BLOCK_ROWS = 12 * TILE_ROWS
_PANELS_PER_TASK = 4
_BFLOAT16_ORDER = np.arange(PANEL).reshape(2, -1).T.ravel()
# Without F16C, x86 has no instruction that widens float16.
_WIDENS_FLOAT16 = binding.get_host_cpu_features().get("f16c", True)


class Packed(NamedTuple):
    panels: Array
    """[panel, depth, 16], padded with zeros to whole panels."""
    affine: Array
    """Each column's scale, then its bias; empty if there is neither."""


def pack(weight: Array, bias: Array | None, arena: Arena, *, int8: bool) -> tuple[Packed, str]:
    """Repack [outputs, inputs] weights, without loss unless `int8`. Also names their new type."""
    padding = -len(weight) % PANEL
    scales = np.ones(len(weight), np.float32)
    if int8:
        weight, scales = _quantize(weight)
    elif weight.dtype == np.float16 and not _WIDENS_FLOAT16:
        weight = weight.astype(np.float32)
    affine = np.empty((0, 0), np.float32)
    if int8 or bias is not None:
        offsets = np.zeros_like(scales) if bias is None else bias.astype(np.float32)
        affine = np.pad([scales, offsets], ((0, 0), (0, padding)))
    dtype = weight.dtype.name
    bits = weight.view(np.uint16) if weight.itemsize == 2 else weight
    columns = np.pad(bits, ((0, padding), (0, 0))).reshape(-1, PANEL, weight.shape[1])
    if dtype == "bfloat16":
        columns = columns[:, _BFLOAT16_ORDER]
    panels = arena.zeros((len(columns), weight.shape[1], PANEL), bits.dtype)
    panels[:] = columns.transpose(0, 2, 1)
    return Packed(panels.view(np.uint32) if dtype == "bfloat16" else panels, affine), dtype


def _quantize(weight: Array) -> tuple[Array, Array]:
    """Round to 8 bits, with one scale for each output."""
    exact = weight.astype(np.float32)
    scales = np.maximum(np.abs(exact).max(axis=1) / 127, np.finfo(np.float32).tiny)
    exact /= scales[:, None]
    return np.rint(exact, out=exact).astype(np.int8), scales


@kernel
def linear(board: Array, threads: int, x: Array, panels: Array, affine: Array, out: Array) -> None:
    row_blocks = -(-len(x) // _BLOCK_ROWS)
    # Memory is read fastest in long runs. Where arithmetic is the limit, balance matters more.
    parts = threads if len(x) <= _STREAMED_ROWS else -(-len(panels) // _PANELS_PER_TASK)
    run(board, job(_linear_task, (parts, x, panels, affine, out)), row_blocks * parts)


@routine
def _linear_task(task: int, parts: int, x: Array, panels: Array, affine: Array, out: Array) -> None:
    """One block of rows times one part of the panels."""
    row_block, part = divmod(task, parts)
    top, bottom = row_block * _BLOCK_ROWS, min((row_block + 1) * _BLOCK_ROWS, len(x))
    first, last = part * len(panels) // parts, (part + 1) * len(panels) // parts
    rest = _stream_panels(x, panels, out, first, last) if len(x) <= _STREAMED_ROWS else first
    _tile_panels(x, panels, out, top, bottom, rest, last)
    if affine.size:
        for row in range(top, bottom):
            for column in range(np.uint64(first * PANEL), np.uint64(last * PANEL)):
                out[row, column] = out[row, column] * affine[0, column] + affine[1, column]


@routine
def _stream_panels(x: Array, panels: Array, out: Array, first: int, last: int) -> int:
    """Read equally long runs of panels side by side. Returns the first panel left over."""
    depth, width, size = x.shape[1], out.shape[1], panels.shape[1] * panels.shape[2]
    streams = STREAMS // len(x)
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
    tiles = -(-(bottom - top) // TILE_ROWS)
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
