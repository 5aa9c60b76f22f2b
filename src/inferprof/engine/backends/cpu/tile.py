"""The micro-kernel under the linear layers and attention: a few rows times panels of 16 columns.

A panel is a [depth, 16] matrix. The sums stay in registers for its whole depth, which loops written
in Numba do not achieve, so this is emitted as portable LLVM vector code.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from inferprof.engine.backends.cpu.jit import Lowering, call_llvm, emit_prefetch, intrinsic
from inferprof.engine.backends.cpu.memory import CACHE_LINE_BYTES

PANEL = 16
TILE_ROWS = 6
"""Six rows of sums, the panel's row and one input fill AVX2's 16 registers."""
STREAMS = 4
"""Rows times panels where memory is the limit: it serves several streams faster than one."""

# Rows of a panel in one turn of the loop, which works out its addresses only once.
_TURN_DEPTH = 4
_STREAM_AHEAD_BYTES = 512
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), PANEL)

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


def _multiplier(panels_by_rows: dict[int, int], *extras: str) -> Callable[..., Any]:
    """An intrinsic that takes the number of rows, and a tuple of six operands and the `extras`."""
    names = (*_Operands._fields[:6], *extras)

    def multiply(typing: Any, rows: Any, operands: Any) -> Lowering:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            named = dict(zip(names, cgutils.unpack_tuple(builder, values[1]), strict=True))
            dtype = operands[names.index("panel")].dtype
            done = builder.append_basic_block()
            switch = builder.switch(values[0], done)
            for count, panels in panels_by_rows.items():
                case = builder.append_basic_block()
                switch.add_case(count, case)
                builder.position_at_end(case)
                _emit_tile(builder, _Operands(**named), dtype, count, panels)
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(types.int64, operands), emit

    return intrinsic(multiply)


multiply_panel = _multiplier(
    dict.fromkeys(range(1, TILE_ROWS + 1), 1), "accumulate", "upcoming", "upcoming_bytes"
)
multiply_streams = _multiplier({rows: STREAMS // rows for rows in (1, 2)}, "spacing")


def _emit_tile(builder: Any, operands: _Operands, dtype: Any, rows: int, panels: int) -> None:
    outputs, sums = {}, {}
    for row, panel in product(range(rows), range(panels)):
        out = _advance(builder, operands.out, row, operands.out_stride)
        out = builder.bitcast(out, _FLOATS.as_pointer())
        outputs[row, panel] = _advance(builder, out, panel, operands.spacing)
        sums[row, panel] = cgutils.alloca_once_value(builder, _FLOATS(None))
    with builder.if_then(operands.accumulate or cgutils.false_bit):
        for place, out in outputs.items():
            builder.store(builder.load(out, align=4), sums[place])

    _emit_products(builder, operands, dtype, sums, rows, panels)
    for place, out in outputs.items():
        builder.store(builder.load(sums[place]), out, align=4)


def _emit_products(
    builder: Any, operands: _Operands, dtype: Any, sums: _Sums, rows: int, panels: int
) -> None:
    lanes = PANEL // 2 if dtype == types.uint32 else PANEL
    panel_row = ir.VectorType(operands.panel.type.pointee, lanes)
    first = builder.bitcast(operands.panel, panel_row.as_pointer())
    weights = [
        _advance(builder, first, at, operands.spacing, operands.depth) for at in range(panels)
    ]
    inputs = [_advance(builder, operands.x, row, operands.x_stride) for row in range(rows)]

    def add_products(index: Any) -> None:
        for panel, start in enumerate(weights):
            weight = _widen(builder, builder.load(builder.gep(start, [index]), align=1), dtype)
            for row, x in enumerate(inputs):
                number = builder.load(builder.gep(x, [index]))
                _add_product(builder, sums[row, panel], number, weight)

    # Measured: streams are read fastest with a prefetch at every row, even twice for one line.
    row_bytes = lanes * dtype.bitwidth // 8
    prefetch_every = CACHE_LINE_BYTES // row_bytes if operands.upcoming else 1
    in_turns = builder.and_(operands.depth, _INT64(-_TURN_DEPTH))
    with cgutils.for_range_slice(builder, _INT64(0), in_turns, _INT64(_TURN_DEPTH)) as (turn, _):
        for offset in range(_TURN_DEPTH):
            index = builder.add(turn, _INT64(offset))
            if offset % prefetch_every == 0:
                _prefetch_ahead(builder, operands, weights, index)
            add_products(index)
    with cgutils.for_range(builder, operands.depth, start=in_turns) as loop:
        add_products(loop.index)


def _prefetch_ahead(builder: Any, operands: _Operands, weights: list[Any], index: Any) -> None:
    if operands.upcoming:
        emit_prefetch(builder, operands.upcoming, builder.mul(index, operands.upcoming_bytes))
        return
    for start in weights:
        emit_prefetch(builder, builder.gep(start, [index]), _INT64(_STREAM_AHEAD_BYTES))


def _advance(builder: Any, start: Any, count: int, *strides: Any) -> Any:
    """A pointer moved on by `count` times the product of `strides`."""
    if not count:
        return start
    return builder.gep(start, [reduce(builder.mul, strides, strides[0].type(count))])


def _widen(builder: Any, packed: Any, dtype: Any) -> Any:
    """One row of a panel as floats. Numba has no 16-bit floats, so integer types stand for them."""
    if dtype == types.uint32:
        # bfloat16 is the upper half of a float32. Each lane holds columns j and j + 8.
        low, high = builder.shl(packed, packed.type(16)), builder.and_(packed, packed.type(-65536))
        both = builder.shuffle_vector(low, high, ir.VectorType(_INT32, PANEL)(list(range(PANEL))))
        return builder.bitcast(both, _FLOATS)
    if dtype == types.uint16:
        return builder.fpext(builder.bitcast(packed, ir.VectorType(ir.HalfType(), PANEL)), _FLOATS)
    return builder.sitofp(packed, _FLOATS) if dtype == types.int8 else packed


def _add_product(builder: Any, total: Any, number: Any, vector: Any) -> None:
    first = builder.insert_element(_FLOATS(ir.Undefined), number, _INT32(0))
    repeated = builder.shuffle_vector(first, first, ir.VectorType(_INT32, PANEL)(None))
    terms = [repeated, vector, builder.load(total)]
    builder.store(call_llvm(builder, f"llvm.fmuladd.v{PANEL}f32", _FLOATS, terms), total)
