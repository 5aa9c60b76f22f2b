"""Decode steps as CUDA graphs. A batch is padded to one of a few shapes, each captured once."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from inferprof.engine.backends.timing import Call
from inferprof.engine.backends.torch.clock import Clock
from inferprof.engine.batch import ForwardBatch, power_of_two_for
from inferprof.engine.rope import Floats
from inferprof.engine.settings import BLOCK_TOKENS


class Outcome(NamedTuple):
    logits: Tensor
    calls: tuple[Call, ...]
    clock: Clock | None


Work = Callable[[Sequence[Tensor]], Outcome]


def padded_decode(batch: ForwardBatch, rotations: Floats, spare_block: int) -> list[NDArray[Any]]:
    """Per row: its token, position, slot, blocks and rotations. The rows are a power of two.

    Each token attends as a sequence of its own, so drafts of any length share the graphs.
    """
    tables = batch.block_tables.repeat(np.diff(batch.first_rows), axis=0)
    # Another request's block may hold a NaN, which no mask removes.
    tables[np.arange(tables.shape[1]) > batch.positions[:, None] // BLOCK_TOKENS] = spare_block
    arrays: tuple[NDArray[Any], ...] = batch.tokens, batch.positions, batch.slots, tables, rotations
    padding = power_of_two_for(len(tables)) - len(tables)
    fillers = 0, 0, spare_block * BLOCK_TOKENS, spare_block, 0
    return [
        np.concatenate([array, np.full((padding, *array.shape[1:]), filler, array.dtype)])
        for array, filler in zip(arrays, fillers, strict=True)
    ]


class Graphs:
    """They share their memory, so a graph's outcome lasts only until any of them runs again."""

    def __init__(self, driver: Any, device: torch.device) -> None:
        self._driver, self._device = driver, device
        self._stream, self._memory = driver.Stream(device), driver.graph_pool_handle()
        self._captured: dict[tuple[Any, ...], tuple[Any, list[Tensor], Outcome]] = {}

    def run(self, work: Work, inputs: Sequence[Tensor], variant: object) -> Outcome:
        """`inputs` are on the host. `variant` tells apart works whose inputs have equal shapes."""
        key = variant, *(each.shape for each in inputs)
        if key not in self._captured:
            self._captured[key] = self._capture(work, inputs)
        graph, fixed_inputs, outcome = self._captured[key]
        for fixed, new in zip(fixed_inputs, inputs, strict=True):
            fixed.copy_(new)
        if outcome.clock:
            outcome.clock.start()
        graph.replay()
        return outcome

    def _capture(self, work: Work, inputs: Sequence[Tensor]) -> tuple[Any, list[Tensor], Outcome]:
        driver, fixed_inputs = self._driver, [each.to(self._device, copy=True) for each in inputs]
        # Libraries set themselves up on first use, which a capture forbids. This writes the same
        # keys and values as the replay will.
        driver.synchronize(self._device)
        with self._warming_up():
            work(fixed_inputs)
        graph = driver.CUDAGraph()
        # This waits for the warm-up.
        with driver.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            return graph, fixed_inputs, work(fixed_inputs)

    def _warming_up(self) -> Any:
        """hipBLASLt sets up each stream by itself. cuBLAS should meet the graphs' stream in a
        capture, and so take its workspace from their memory: torch.compile frees any other."""
        return self._driver.stream(self._stream) if torch.version.hip else nullcontext()
