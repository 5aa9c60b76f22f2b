"""Loops and memory in LLVM's IR. All numbers have 64 bits until they are stored."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import binding, ir

BYTE, WORD, SIZE, ADDRESS = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
VECTOR_BYTES = WORD.width
_VECTOR = ir.VectorType(BYTE, VECTOR_BYTES)


class Code(ir.IRBuilder):  # type: ignore[misc]
    """The body of a new function, which returns nothing."""

    def __init__(self, module: ir.Module, name: str, *arguments: ir.Type) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
        super().__init__(function.append_basic_block())

    def at(self, array: ir.Value, place: ir.Value, kind: ir.Type = WORD) -> ir.Value:
        return self.gep(array, [place], source_etype=kind)

    def read(self, array: ir.Value, place: ir.Value, kind: ir.Type = WORD) -> ir.Value:
        return self.zext(self.load(self.at(array, place, kind), typ=kind, align=1), SIZE)

    def write(
        self, array: ir.Value, place: ir.Value, value: ir.Value, kind: ir.Type = WORD
    ) -> None:
        self.store(self.trunc(value, kind), self.at(array, place, kind))

    def prefetch(self, address: ir.Value) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ADDRESS, WORD, WORD, WORD])
        # To be read, into the nearest cache, as data.
        hints = (WORD(0), WORD(3), WORD(1))
        self.call(
            self.module.declare_intrinsic("llvm.prefetch", [ADDRESS], kind), [address, *hints]
        )

    def holds(self, left: ir.Value, relation: str, right: ir.Value | int) -> ir.Value:
        """No number has a sign."""
        return self.icmp_unsigned(relation, left, SIZE(right) if isinstance(right, int) else right)

    def least(self, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.select(self.holds(one, "<", other), one, other)

    def sum(self, first: ir.Value, *others: ir.Value | int) -> ir.Value:
        return reduce(self.add, (SIZE(n) if isinstance(n, int) else n for n in others), first)

    def vector(self, array: ir.Value, place: ir.Value) -> ir.Value:
        return self.load(self.at(array, place, BYTE), typ=_VECTOR, align=1)

    def bytes_that(self, vector: ir.Value, relation: str, other: ir.Value | int) -> ir.Value:
        """A bit for each. These bytes have a sign."""
        other = _VECTOR([other] * VECTOR_BYTES) if isinstance(other, int) else other
        return self.zext(self.bitcast(self.icmp_signed(relation, vector, other), WORD), SIZE)

    def first_of(self, bits: ir.Value) -> ir.Value:
        """The place of the first of a vector's bytes that has its bit, or else their number."""
        return self.cttz(self.or_(bits, SIZE(1 << VECTOR_BYTES)), ir.IntType(1)(1))

    def label(self, *parameters: ir.Type) -> ir.Block:
        """A place to jump to, with a value for each parameter."""
        with self.goto_block(block := self.append_basic_block()):
            for kind in parameters:
                self.phi(kind)
        return block

    def enter(self, label: ir.Block) -> list[ir.Value]:
        """Goes on writing there, and gives its parameters."""
        self.position_at_end(label)
        return list(label.instructions)

    def jump(self, label: ir.Block, *values: ir.Value) -> None:
        self._hand_over(label, values)
        self.branch(label)

    def jump_if(self, condition: ir.Value, label: ir.Block, *values: ir.Value) -> None:
        self._hand_over(label, values)
        self.cbranch(condition, label, otherwise := self.append_basic_block())
        self.position_at_end(otherwise)

    def _hand_over(self, label: ir.Block, values: Sequence[ir.Value]) -> None:
        for parameter, value in zip(label.instructions, values, strict=False):
            parameter.add_incoming(value, self.block)

    @contextmanager
    def counting(self, stop: ir.Value, *firsts: ir.Value) -> Iterator[list[ir.Value]]:
        """A loop. It gives a list of its counter and of a value for each of `firsts`.

        The body puts each value's next in its place. After the loop, the list has the last ones.
        """
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.holds(stop, ">", 0), body, after)
        self.position_at_end(body)
        carried = [self.phi(first.type) for first in (SIZE(0), *firsts)]
        values = carried.copy()
        yield values
        values[0], end = self.add(carried[0], SIZE(1)), self.block
        self.cbranch(self.holds(values[0], "<", stop), body, after)
        self.position_at_end(after)
        for place, (first, following) in enumerate(zip((SIZE(0), *firsts), values, strict=True)):
            values[place] = self.phi(first.type)
            for joining in (carried[place], values[place]):
                joining.add_incoming(first, before)
                joining.add_incoming(following, end)


def compiled(module: str) -> Any:
    """The machine code lasts as long as this engine."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(module), machine)
    engine.finalize_object()
    return engine


def callable_in(engine: Any, module: ir.Module, name: str) -> Callable[..., None]:
    """It takes whole numbers and addresses, and runs without Python's lock."""
    arguments = [ctypes.c_void_p] * len(module.get_global(name).args)
    return ctypes.CFUNCTYPE(None, *arguments)(engine.get_function_address(name))
