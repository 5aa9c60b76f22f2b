"""The fastest that this CPU multiplies and reads. A library's kernels stay 20 to 30% short of both.

The loops are LLVM IR, so that no compiler's choices stand between them and the hardware.
"""

import ctypes
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from threading import Barrier, Event

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from inferprof.system.resources import cpu_fact

_PASSES = 12
_FEW_CORES = 4
_HOLDERS, _HELD_BYTES = 3, 2**18
_BURSTS = 200
_BURST_STEPS = 100_000
_CHAIN_CYCLES = 8
# The factor by which the chain may understate the clock.
_CLOCK_DOUBT = 1.2
_LINE_BYTES = 64
# Streams read side by side, and the lines by which each is prefetched.
_WAYS_TO_READ = ((1, 32), (2, 32), (4, 8), (4, 0), (8, 8), (8, 0))
_INDEX = ir.IntType(64)

_Step = Callable[[ir.IRBuilder, ir.Value, ir.Value, int], ir.Value]
"""Gives a running value's successor, from (builder, the value, the step, the value's number)."""


def cpu_features() -> set[str]:
    return {name for name, present in llvm.get_host_cpu_features().items() if present}


def core_flops() -> float:
    """One core's peak in fp32, even while other work holds the core back."""
    features = cpu_features()
    lanes = 16 if "avx512f" in features else 8 if "avx" in features else 4
    # Enough independent sums to hide an instruction's latency, and few enough for the registers.
    sums = 24 if features & {"avx512f", "neon"} else 12
    vector = ir.VectorType(ir.FloatType(), lanes)

    def multiply(builder: ir.IRBuilder, total: ir.Value, index: ir.Value, number: int) -> ir.Value:
        signature = ir.FunctionType(vector, [vector] * 3)
        fma = builder.module.declare_intrinsic(f"llvm.fmuladd.v{lanes}f32", fnty=signature)
        return builder.call(fma, [vector([0.5] * lanes), total, vector([0.5] * lanes)])

    def tick(builder: ir.IRBuilder, total: ir.Value, index: ir.Value, number: int) -> ir.Value:
        for _ in range(_CHAIN_CYCLES // 2):
            total = builder.xor(builder.add(total, index), index)
        return total

    buffer = np.ones(sums * lanes, np.float32)
    with _compiled(vector, sums, multiply) as fmas, _compiled(_INDEX, 1, tick) as chain:
        fma_rate = clock_hz = 0.0
        for _ in range(_BURSTS):
            buffer.fill(1)
            fma_rate = max(fma_rate, sums * _burst_rate(fmas, buffer.ctypes.data))
            clock_hz = max(clock_hz, _CHAIN_CYCLES * _burst_rate(chain, buffer.ctypes.data))
    return unshared_rate(fma_rate, clock_hz) * lanes * 2


def unshared_rate(instructions_per_s: float, clock_hz: float) -> float:
    """The rate of a core that is not shared: a power of two in each cycle.

    A hyperthread, perhaps of another machine, takes some of the core's multipliers and shows in no
    clock. It hardly slows a chain in which each instruction waits for the one before.
    """
    per_cycle = 2.0 ** math.ceil(math.log2(instructions_per_s / clock_hz / _CLOCK_DOUBT))
    return max(instructions_per_s, per_cycle * clock_hz)


def _burst_rate(loop: Callable[[int, int], None], address: int) -> float:
    """Steps per second, for so short a time that some bursts meet no interruption."""
    start = time.perf_counter()
    loop(address, _BURST_STEPS)
    return _BURST_STEPS / (time.perf_counter() - start)


def read_bytes_per_s(threads: int, total_bytes: int) -> float:
    """The best of several ways to read, since CPUs differ in what suits them."""
    lines = total_bytes // threads // _LINE_BYTES
    with ThreadPoolExecutor(threads) as pool:  # each thread's pages land near it
        buffers = list(pool.map(np.ones, [lines * _LINE_BYTES // 8] * threads))
    addresses = [buffer.ctypes.data for buffer in buffers]
    rates = [_read_rate(addresses, lines, *way) for way in _WAYS_TO_READ]
    for others in (nullcontext, _other_cores_held) if may_be_moved_apart(threads) else ():
        with others():
            rates += [threads * _read_rate(addresses[:1], lines, *way) for way in _WAYS_TO_READ]
    return max(rates)


def may_be_moved_apart(threads: int) -> bool:
    """A small virtual machine's cores share one die's link to memory at times, and at others not.

    Each then reads as fast as one does alone.
    """
    return 1 < threads <= _FEW_CORES and "hypervisor" in cpu_fact("flags")


@contextmanager
def _other_cores_held() -> Iterator[None]:
    """Keeps this thread to one core, and other programs mostly off the rest and so off the link."""
    own, *others = cores = os.sched_getaffinity(0)
    done, block = Event(), bytes(_HELD_BYTES)

    def hold(core: int) -> None:
        _keep_to({core})
        while not done.is_set():
            hashlib.sha256(block)  # It needs neither memory nor Python's lock.

    with ThreadPoolExecutor(_HOLDERS * len(cores)) as pool:
        try:
            pool.map(hold, others * _HOLDERS)
            _keep_to({own})
            yield
        finally:
            done.set()
            _keep_to(cores)


def _keep_to(cores: set[int]) -> None:
    with suppress(OSError):  # A sandbox may forbid it, and the other cores are then only kept busy.
        os.sched_setaffinity(0, cores)


def _read_rate(addresses: list[int], lines: int, streams: int, lines_ahead: int) -> float:
    # An odd length keeps the streams out of each other's cache sets.
    length = (lines // streams - 1) | 1
    vector = ir.VectorType(_INDEX, _LINE_BYTES // 8)

    def step(builder: ir.IRBuilder, total: ir.Value, index: ir.Value, number: int) -> ir.Value:
        line = builder.gep(builder.function.args[0], [builder.add(index, _INDEX(number * length))])
        ahead = builder.gep(line, [_INDEX(lines_ahead)])
        word = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [ahead.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        if lines_ahead:
            builder.call(prefetch, [ahead, word(0), word(3), word(1)])
        return builder.or_(total, builder.load(line, align=8))

    with _compiled(vector, streams, step) as loop:
        return _best_rate(loop, addresses, length) * streams * _LINE_BYTES


def _best_rate(loop: Callable[[int, int], None], addresses: list[int], steps: int) -> float:
    """Steps per second of all threads together, in the best pass."""
    start_line = Barrier(len(addresses))

    def rate(address: int) -> float:
        start_line.wait()
        # By the thread's own clock, other programs on the machine cannot make the CPU look slow.
        start = time.thread_time()
        loop(address, steps)
        return steps / (time.thread_time() - start)

    with ThreadPoolExecutor(len(addresses)) as pool:
        return max(sum(pool.map(rate, addresses)) for _ in range(_PASSES))


@contextmanager
def _compiled(vector: ir.Type, count: int, step: _Step) -> Iterator[Callable[[int, int], None]]:
    """`loop(address, steps)` as machine code that runs without the interpreter's lock."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten()
    )
    module = llvm.parse_assembly(str(_loop_module(vector, count, step)))
    with llvm.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        yield signature(engine.get_function_address("loop"))


def _loop_module(vector: ir.Type, count: int, step: _Step) -> ir.Module:
    """Loads `count` vectors from an address, steps each many times, and stores them back."""
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [vector.as_pointer(), _INDEX])
    function = ir.Function(module, signature, "loop")
    address, steps = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    slots = [builder.gep(address, [_INDEX(number)]) for number in range(count)]
    firsts = [_INDEX(0), *(builder.load(slot, align=4) for slot in slots)]
    builder.branch(body)

    builder.position_at_end(body)
    index, *totals = running = [builder.phi(first.type) for first in firsts]
    nexts = [builder.add(index, _INDEX(1))]
    nexts += [step(builder, total, index, number) for number, total in enumerate(totals)]
    for value, first, successor in zip(running, firsts, nexts, strict=True):
        value.add_incoming(first, entry)
        value.add_incoming(successor, body)
    builder.cbranch(builder.icmp_signed("<", nexts[0], steps), body, end)

    builder.position_at_end(end)
    for slot, total in zip(slots, nexts[1:], strict=True):
        builder.store(total, slot, align=4)
    builder.ret_void()
    return module
