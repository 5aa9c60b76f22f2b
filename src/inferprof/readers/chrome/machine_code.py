"""The scanner's two loops over bytes, as machine code that needs no lock of Python's.

LLVM compiles them in a moment. Numba would take longer to load than a large trace to scan.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import binding, ir

from inferprof.readers.chrome import grammar

LANES = 4
"""Each byte waits for the state that the last one gave, so several texts are read side by side."""

_BYTE, _WORD, _SIZE, _ADDRESS = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()


class Loops:
    """`mark` and `copy`. They take whole numbers and addresses, which nothing checks."""

    def __init__(self) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        module = ir.Module()
        functions = (_mark(module), _copy(module))
        machine = binding.Target.from_default_triple().create_target_machine()
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        self._engine.finalize_object()
        self.mark, self.copy = (
            ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(each.args))(
                self._engine.get_function_address(each.name)
            )
            for each in functions
        )


def _mark(module: ir.Module) -> ir.Function:
    """mark(length, table, *texts, *rows) runs the grammar's table over each lane's text.

    For each position and lane: entry = table[state, byte]; row[slot] = position; move on.
    """
    code = _function(module, "mark", _SIZE, *[_ADDRESS] * (1 + 2 * LANES))
    length, table, *addresses = code.function.args
    start = _SIZE(grammar.START << grammar.STATE_SHIFT)
    with _counting(code, length, *[start] * LANES, *addresses[LANES:]) as (position, *carried):
        texts, states, rows = addresses[:LANES], carried[:LANES], carried[LANES:]
        # All loads come first. A cloud's CPU may hold a load until it knows where each earlier
        # store goes, and the lanes would then take turns.
        entries = [
            _read(code, table, code.or_(state, _read(code, text, position, _BYTE)))
            for text, state in zip(texts, states, strict=True)
        ]
        for entry, state, row in zip(entries, states, rows, strict=True):
            slot, onward = (code.and_(entry, _SIZE(n)) for n in (grammar.SLOTS - 1, grammar.SLOTS))
            code.store(code.trunc(position, _WORD), _at(code, row, slot))
            row.add_incoming(_at(code, row, onward), code.block)
            state.add_incoming(code.and_(entry, _SIZE(-1 << grammar.STATE_SHIFT)), code.block)
    code.ret_void()
    return code.function


def _copy(module: ir.Module) -> ir.Function:
    """copy(events, fields, text, rows, numbers, starts, slots, outputs, offsets) makes columns.

    An event has the row `numbers[event]`, with positions from `starts[event]`. Its field in
    `slots[field]` is appended to `outputs[field]`, and `offsets[field, event + 1]` is the new end.
    An event's fields are taken together, as fetching its text from memory is most of the time.
    """
    code = _function(module, "copy", _SIZE, _SIZE, *[_ADDRESS] * 7)
    events, fields, text, rows, numbers, starts, slots, outputs, offsets = code.function.args
    memcpy = module.declare_intrinsic("llvm.memcpy", [_ADDRESS, _ADDRESS, _SIZE])
    with _counting(code, events) as (event,):
        row = _at(code, rows, code.mul(_read(code, numbers, event), _SIZE(grammar.SLOTS)))
        lane = _at(code, text, _read(code, starts, event), _BYTE)
        with _counting(code, fields) as (field,):
            marks = _at(code, row, _read(code, slots, field))
            first, last = (_read(code, marks, _SIZE(n)) for n in (0, 1))
            present = code.zext(code.icmp_unsigned("!=", first, _SIZE(0)), _SIZE)
            beyond = code.select(code.icmp_unsigned(">", last, first), last, first)
            size = code.add(code.sub(beyond, first), present)
            ends = _at(code, offsets, code.add(code.mul(field, code.add(events, _SIZE(1))), event))
            end = _read(code, ends, _SIZE(0))
            output = code.load(_at(code, outputs, field, _ADDRESS), typ=_ADDRESS)
            places = (_at(code, output, end, _BYTE), _at(code, lane, first, _BYTE))
            code.call(memcpy, [*places, size, ir.IntType(1)(0)])
            code.store(code.trunc(code.add(end, size), _WORD), _at(code, ends, _SIZE(1)))
    code.ret_void()
    return code.function


def _function(module: ir.Module, name: str, *arguments: ir.Type) -> ir.IRBuilder:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
    return ir.IRBuilder(function.append_basic_block())


@contextmanager
def _counting(code: ir.IRBuilder, stop: ir.Value, *firsts: ir.Value) -> Iterator[list[ir.PhiInstr]]:
    """A loop. It gives its counter, and for each of `firsts` a value whose next the body adds."""
    before, body, after = code.block, code.append_basic_block(), code.append_basic_block()
    code.cbranch(code.icmp_signed(">", stop, _SIZE(0)), body, after)
    code.position_at_end(body)
    values = [code.phi(first.type) for first in (_SIZE(0), *firsts)]
    for value, first in zip(values, (_SIZE(0), *firsts), strict=True):
        value.add_incoming(first, before)
    yield values
    values[0].add_incoming(following := code.add(values[0], _SIZE(1)), code.block)
    code.cbranch(code.icmp_signed("<", following, stop), body, after)
    code.position_at_end(after)


def _at(code: ir.IRBuilder, array: ir.Value, place: ir.Value, kind: ir.Type = _WORD) -> ir.Value:
    return code.gep(array, [place], source_etype=kind)


def _read(code: ir.IRBuilder, array: ir.Value, place: ir.Value, kind: ir.Type = _WORD) -> ir.Value:
    return code.zext(code.load(_at(code, array, place, kind), typ=kind), _SIZE)
