"""Holds the weights and the KV cache, and runs steps: small ones as graphs."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from inferprof.engine.backends.cpu.graph import Graph
from inferprof.engine.backends.cpu.jit import Array
from inferprof.engine.backends.cpu.memory import HUGE_PAGE_BYTES, Arena, keep_freed_activations
from inferprof.engine.backends.cpu.operators import GRAPH_ROWS, CpuOperators, Inputs
from inferprof.engine.backends.cpu.packing import pack
from inferprof.engine.backends.cpu.pool import Notebook, Pool
from inferprof.engine.backends.cpu.products import PANEL
from inferprof.engine.backends.operators import Linear, Pass
from inferprof.engine.backends.timing import Call, Timing, watched
from inferprof.engine.batch import ForwardBatch
from inferprof.engine.config import ModelConfig
from inferprof.engine.rope import Floats
from inferprof.engine.sampling.sampler import NO_TOKEN, Draw, Picked
from inferprof.engine.settings import BLOCK_TOKENS, EngineSettings
from inferprof.system.resources import usable_cores

# Every helper is woken for every step, and memory is saturated long before.
_MAX_DEFAULT_THREADS = 16
_MOST_GRAPHS = 256


class _Captured(NamedTuple):
    inputs: Inputs
    embed: Callable[[], None]
    graph: Graph
    calls: tuple[Call, ...]
    logits: Array


class CpuBackend:
    dtype = "float32"

    def __init__(self, config: ModelConfig, settings: EngineSettings) -> None:
        self.threads = settings.threads or min(usable_cores(), _MAX_DEFAULT_THREADS)
        self._config = config
        self._dots = "int8" if settings.int8 else "bfloat16" if settings.bf16 else None
        self._graph_rows = GRAPH_ROWS if settings.graphs else 0
        self._graphs: dict[tuple[tuple[int, ...], ...], _Captured] = {}
        self._buffers: dict[tuple[Any, ...], Array] = {}
        self._arena = Arena()
        self._pool = Pool(self.threads)
        keep_freed_activations()

    def device_facts(self) -> dict[str, Any]:
        return {"platform": "cpu"}

    def load_table(self, weight: Array) -> Array:
        return weight

    def load_norm(self, weight: Array) -> Array:
        return weight.astype(np.float32)

    def load_linear(self, name: str, weight: Array, bias: Array | None) -> Linear:
        packed, dtype = pack(weight, bias, self._arena, self._dots)
        return Linear(name, len(weight), dtype, packed, dtype if self._dots == "bfloat16" else None)

    def make_cache(self, blocks: int) -> tuple[Array, Array]:
        heads, size = self._config.kv_heads, self._config.head_size
        keys = blocks, heads, size, BLOCK_TOKENS
        values = blocks, heads, -(-size // PANEL), BLOCK_TOKENS, PANEL
        # Warming up the first block then maps a whole huge page, and early requests wait for none.
        zeros = partial(self._arena.zeros, dtype=np.float32, alignment=HUGE_PAGE_BYTES)
        return zeros(keys), zeros(values)

    def marking(self, batch: ForwardBatch) -> AbstractContextManager[object]:
        return nullcontext()

    def step(
        self, run: Pass, batch: ForwardBatch, rotations: Floats, *, timed: bool
    ) -> tuple[Array, Timing | None]:
        with self._pool.awake():
            inputs = Inputs.of(batch, rotations, self._config.kv_heads, self.threads)
            small = len(batch.tokens) <= self._graph_rows
            return (self._replay if small else self._call)(run, inputs, timed)

    def pick(self, logits: Any, draws: Iterable[Draw | None]) -> Sequence[Picked]:
        """The host's sampler does all but the greedy draws."""
        return [
            _best(row) if draw == Draw() else row for row, draw in zip(logits, draws, strict=True)
        ]

    def _call(self, run: Pass, inputs: Inputs, timed: bool) -> tuple[Array, Timing | None]:
        operators = CpuOperators(self._config, self._pool.board, self.threads, inputs)
        if not timed:
            return run(operators, inputs.tokens, inputs.sampled_rows), None
        calls: list[Call] = []
        marks_ns = [perf_counter_ns()]
        stand_ins = watched(operators, calls, lambda: marks_ns.append(perf_counter_ns()))
        return run(stand_ins, inputs.tokens, inputs.sampled_rows), Timing(tuple(calls), marks_ns)

    def _replay(self, run: Pass, inputs: Inputs, timed: bool) -> tuple[Array, Timing | None]:
        shapes = tuple(array.shape for array in inputs)
        if shapes not in self._graphs:
            if len(self._graphs) == _MOST_GRAPHS:
                self._graphs.clear()
            self._graphs[shapes] = self._capture(run, Inputs(*map(np.copy, inputs)))
        captured = self._graphs[shapes]
        for fixed, new in zip(captured.inputs, inputs, strict=True):
            fixed[...] = new
        start_ns = perf_counter_ns() if timed else None
        captured.embed()
        marks_ns = captured.graph.run(self._pool.board, start_ns)
        return captured.logits, Timing(captured.calls, marks_ns) if timed else None

    def _capture(self, run: Pass, inputs: Inputs) -> _Captured:
        notebook, calls, notes = Notebook(), list[Call](), list[Array]()
        operators = CpuOperators(self._config, notebook.board, self.threads, inputs, self._buffer)
        stand_ins = watched(operators, calls, lambda: notes.append(notebook.take()))
        logits = run(stand_ins, inputs.tokens, inputs.sampled_rows)
        return _Captured(inputs, operators.embed_again, Graph(notes), tuple(calls), logits)

    def _buffer(self, purpose: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """All layers and all graphs use the same, which therefore stay in the CPU's cache."""
        key = purpose, *shape[1:]
        if key not in self._buffers:
            self._buffers[key] = self._arena.zeros((GRAPH_ROWS, *shape[1:]), dtype)
        return self._buffers[key][: shape[0]]


def _best(logits: Array) -> int:
    token = int(logits.argmax())  # That of a NaN, if there is one.
    return token if math.isfinite(logits[token]) else NO_TOKEN
