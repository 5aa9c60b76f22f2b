"""The micro-kernel under the linear layers and attention: a few rows times panels of 16 columns.

A panel is a [depth, 16] matrix. The sums stay in registers for its whole depth, which loops written
in Numba do not achieve, so this is emitted as portable LLVM vector code.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from inferprof.engine.backends.cpu.jit import Lowering, emit_prefetch, intrinsic
from inferprof.engine.backends.cpu.memory import CACHE_LINE_BYTES
from inferprof.engine.backends.cpu.products import FLOATS, Products, products_for

TILE_ROWS = 6
"""Six rows of sums, the panel's row and one input fill AVX2's 16 registers."""
# With AVX-512 a row's sums are one register. An instruction takes up to 6 cycles, and two begin in
# each, so it takes 12 rows to keep the core busy.
_WIDE_ROWS = 12
_ON_ZEN_5 = binding.get_host_cpu_name() == "znver5"
STREAMS = (2 if _ON_ZEN_5 else 6, 3)
"""The panels for one row and for two: memory serves several streams faster than one."""

# Rows of a panel in one turn of the loop, which works out its addresses only once.
_TURN_DEPTH = 4
# The best distances on an AMD Zen 3 and, with AVX-512, on a Zen 5 and an Intel Ice Lake.
_STREAM_AHEAD_BYTES, _WIDE_STREAM_AHEAD_BYTES = 256, 4096 if _ON_ZEN_5 else 1024
_INT64 = ir.IntType(64)

_Sums = dict[tuple[int, int], Any]
"""The running sums of each row and panel."""


class _Operands(NamedTuple):
    """The arguments of a multiplication: pointers, and strides in elements."""

    out: Any
    out_stride: Any
    x: Any
    x_stride: Any
    panel: Any
    depth: Any
    accumulate: Any = None
    """Whether to add to `out` instead of overwriting it."""
    upcoming: Any = None
    """Memory that is needed next, prefetched in steps of `upcoming_bytes` along the depth."""
    upcoming_bytes: Any = None
    spacing: Any = None
    """How many panels apart the streams are."""


def _most_rows(products: Products) -> int:
    return _WIDE_ROWS if products.wide else TILE_ROWS


@intrinsic
def tile_rows(typing: Any, panels: Any) -> Lowering:
    """The most rows that `multiply_panel` takes with these panels, never under TILE_ROWS."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _INT64(_most_rows(products_for(context, panels.dtype)))

    return types.int64(panels), emit


def _multiplier(tiles: Callable[[Products], dict[int, int]], *extras: str) -> Callable[..., Any]:
    """An intrinsic that takes the number of rows, and a tuple of six operands and the `extras`.

    `tiles` gives, for each number of rows, the panels that are multiplied at once.
    """
    names = (*_Operands._fields[:6], *extras)

    def multiply(typing: Any, rows: Any, operands: Any) -> Lowering:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            named = dict(zip(names, cgutils.unpack_tuple(builder, values[1]), strict=True))
            products = products_for(context, operands[names.index("panel")].dtype)
            done = builder.append_basic_block()
            switch = builder.switch(values[0], done)
            for count, panels in tiles(products).items():
                case = builder.append_basic_block()
                switch.add_case(count, case)
                builder.position_at_end(case)
                _emit_tile(builder, _Operands(**named), products, count, panels)
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(types.int64, operands), emit

    return intrinsic(multiply)


multiply_panel = _multiplier(
    lambda products: dict.fromkeys(range(1, _most_rows(products) + 1), 1),
    *("accumulate", "upcoming", "upcoming_bytes"),
)
multiply_streams = _multiplier(lambda _: dict(enumerate(STREAMS, 1)), "spacing")


def _emit_tile(
    builder: Any, operands: _Operands, products: Products, rows: int, panels: int
) -> None:
    outputs, sums = {}, {}
    for row, panel in product(range(rows), range(panels)):
        out = _advance(builder, operands.out, row, operands.out_stride)
        out = builder.bitcast(out, FLOATS.as_pointer())
        outputs[row, panel] = _advance(builder, out, panel, operands.spacing)
        sums[row, panel] = cgutils.alloca_once_value(builder, products.sums(None))
    with builder.if_then(operands.accumulate or cgutils.false_bit):
        for place, out in outputs.items():
            builder.store(products.resume(builder, builder.load(out, align=4)), sums[place])

    _emit_products(builder, operands, products, sums, rows, panels)
    for place, out in outputs.items():
        builder.store(products.finish(builder, builder.load(sums[place])), out, align=4)


def _emit_products(
    builder: Any, operands: _Operands, products: Products, sums: _Sums, rows: int, panels: int
) -> None:
    first = builder.bitcast(operands.panel, products.panel_row.as_pointer())
    weights = [
        _advance(builder, first, at, operands.spacing, operands.depth) for at in range(panels)
    ]
    inputs = [_advance(builder, operands.x, row, operands.x_stride) for row in range(rows)]

    def add_products(index: Any) -> None:
        for panel, start in enumerate(weights):
            weight = products.widen(builder, builder.load(builder.gep(start, [index]), align=1))
            for row, x in enumerate(inputs):
                number, total = builder.load(builder.gep(x, [index])), sums[row, panel]
                builder.store(products.add(builder, builder.load(total), number, weight), total)

    # Measured: streams are read fastest with a prefetch at every row, even twice for one line.
    prefetch_every = CACHE_LINE_BYTES // products.row_bytes if operands.upcoming else 1
    ahead_bytes = _WIDE_STREAM_AHEAD_BYTES if products.wide else _STREAM_AHEAD_BYTES
    # Of several rows of dot products LLVM reorders the sums, and runs out of registers.
    turn_depth = 1 if products.in_pairs else _TURN_DEPTH
    in_turns = builder.and_(operands.depth, _INT64(-turn_depth))
    with cgutils.for_range_slice(builder, _INT64(0), in_turns, _INT64(turn_depth)) as (turn, _):
        for offset in range(turn_depth):
            index = builder.add(turn, _INT64(offset))
            if offset % prefetch_every == 0:
                _prefetch_ahead(builder, operands, weights, index, ahead_bytes)
            add_products(index)
    with cgutils.for_range(builder, operands.depth, start=in_turns) as loop:
        add_products(loop.index)


def _prefetch_ahead(
    builder: Any, operands: _Operands, weights: list[Any], index: Any, stream_bytes: int
) -> None:
    if operands.upcoming:
        emit_prefetch(builder, operands.upcoming, builder.mul(index, operands.upcoming_bytes))
        return
    for start in weights:
        row = builder.gep(start, [index])
        # The KV cache and Python's own data then stay in the CPU's cache from step to step.
        emit_prefetch(builder, row, _INT64(stream_bytes), used_once=_ON_ZEN_5)


def _advance(builder: Any, start: Any, count: int, *strides: Any) -> Any:
    """A pointer moved on by `count` times the product of `strides`."""
    if not count:
        return start
    return builder.gep(start, [reduce(builder.mul, strides, strides[0].type(count))])
