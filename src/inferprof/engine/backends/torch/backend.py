"""Holds the weights and the KV cache on the device, and runs steps: decoding as graphs."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from inferprof.engine.backends.operators import Linear, Pass
from inferprof.engine.backends.timing import Call, Timing, watched
from inferprof.engine.backends.torch import sampling
from inferprof.engine.backends.torch.clock import Clock
from inferprof.engine.backends.torch.graphs import Graphs, Outcome, padded_decode
from inferprof.engine.backends.torch.operators import Group, TorchOperators
from inferprof.engine.backends.torch.ranges import range_name
from inferprof.engine.batch import ForwardBatch
from inferprof.engine.config import ModelConfig
from inferprof.engine.rope import Floats
from inferprof.engine.sampling.sampler import Draw, Picked
from inferprof.engine.settings import BLOCK_TOKENS, EngineSettings, SettingError

_GRAPH_ROWS = 256
# cuDNN's attention takes 50 ms to prepare for each new shape, so only graphs can afford it.
_FOR_ANY_SHAPE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# That choice holds for the whole process, in which another engine may be running.
_CHOOSING_KERNELS = threading.Lock()


@contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Only the allocator's own refusal has a class. The driver's and an NPU's have these words.
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
            raise MemoryError from error
        raise


class TorchBackend:
    def __init__(self, config: ModelConfig, settings: EngineSettings) -> None:
        self._config = config
        self._device = _open_device(settings.device)
        self._driver = torch.get_device_module(self._device)
        self.dtype = "float32" if self._device.type == "cpu" else config.weight_dtype
        self._dtype: torch.dtype = getattr(torch, self.dtype)
        if settings.threads:
            torch.set_num_threads(settings.threads)
        self.threads = torch.get_num_threads()
        captures = settings.graphs and hasattr(self._driver, "CUDAGraph")
        self._graphs = Graphs(self._driver, self._device) if captures else None
        self._spare_block = 0

    def device_facts(self) -> dict[str, Any]:
        if self._device.type == "cpu":
            return {"platform": "cpu"}
        chip = self._driver.get_device_properties(self._device)
        gpu_vendor = "amd" if torch.version.hip else "nvidia"
        return {
            "platform": "ascend" if self._device.type == "npu" else gpu_vendor,
            "device": self._device.index or 0,
            "chip": chip.name,
            "memory_bytes": chip.total_memory,
        }

    @_as_memory_error()
    def load_table(self, weight: NDArray[Any]) -> Tensor:
        if weight.dtype.name == "bfloat16":  # PyTorch does not know NumPy's.
            stored = torch.from_numpy(weight.view(np.int16)).view(torch.bfloat16)
        else:
            stored = torch.from_numpy(weight)
        return stored.to(self._device, self._dtype)

    load_norm = load_table

    def load_linear(self, name: str, weight: NDArray[Any], bias: NDArray[Any] | None) -> Linear:
        packed = self.load_table(weight), None if bias is None else self.load_table(bias)
        return Linear(name, len(weight), self.dtype, packed)

    @_as_memory_error()
    def make_cache(self, blocks: int) -> tuple[Tensor, Tensor]:
        """With one more block, to which the rows that pad a graph's batch write."""
        self._spare_block = blocks
        shape = 2, blocks + 1, BLOCK_TOKENS, self._config.kv_heads, self._config.head_size
        if self._device.type == "cpu":
            # numpy's zeros take no memory until they are written.
            keys, values = torch.from_numpy(np.zeros(shape, np.float32))
        else:
            keys, values = torch.zeros(shape, dtype=self._dtype, device=self._device)
        return keys, values

    def marking(self, batch: ForwardBatch) -> AbstractContextManager[object]:
        return torch.profiler.record_function(range_name(batch))

    @_as_memory_error()
    @torch.no_grad()
    def step(
        self, run: Pass, batch: ForwardBatch, rotations: Floats, *, timed: bool
    ) -> tuple[Tensor, Timing | None]:
        if timed or self._graphs:
            self._driver.set_device(self._device)  # Events and graphs go to the thread's device.
        rows = len(batch.sampled_rows)
        # ROCm's graphs cannot hold the events that time operators.
        capturable = rows == len(batch.tokens) <= _GRAPH_ROWS and not (timed and torch.version.hip)
        if self._graphs and capturable:
            arrays = padded_decode(batch, rotations, self._spare_block)
            inputs = [self._for_device(array) for array in arrays]
            logits, calls, clock = self._graphs.run(
                partial(self._decode, run, timed), inputs, timed
            )
        else:
            logits, calls, clock = self._call(run, batch, rotations, timed)
        return logits[:rows], clock.timing(calls) if clock else None

    @_as_memory_error()
    def pick(self, logits: Tensor, draws: Iterable[Draw | None]) -> Sequence[Picked]:
        return sampling.pick(logits, list(draws))

    def _call(self, run: Pass, batch: ForwardBatch, rotations: Floats, timed: bool) -> Outcome:
        upload = self._upload
        groups = [self._group(batch, count) for count in np.unique(np.diff(batch.first_rows))]
        slots, tokens, rows = map(upload, (batch.slots, batch.tokens, batch.sampled_rows))
        operators = TorchOperators(self._config, slots, upload(rotations), groups, folds=True)
        with self._with_kernels_for_any_shape():
            return _run(run, operators, tokens, rows, Clock(self._driver) if timed else None)

    @contextmanager
    def _with_kernels_for_any_shape(self) -> Iterator[None]:
        if self._device.type != "cuda":
            yield
            return
        with _CHOOSING_KERNELS, sdpa_kernel(_FOR_ANY_SHAPE):
            yield

    def _decode(self, run: Pass, timed: bool, inputs: Sequence[Tensor]) -> Outcome:
        """Of the arrays of `padded_decode`."""
        tokens, positions, slots, blocks, rotations = inputs
        rows = torch.arange(len(tokens), device=self._device)
        group = Group(rows[:, None], blocks, positions[:, None])
        operators = TorchOperators(self._config, slots, rotations, [group], folds=False)
        clock = Clock(self._driver, external=True) if timed else None
        with _CHOOSING_KERNELS:
            return _run(run, operators, tokens, rows, clock)

    def _group(self, batch: ForwardBatch, count: int) -> Group:
        members = np.flatnonzero(np.diff(batch.first_rows) == count)
        rows = batch.first_rows[members, None] + np.arange(count)
        positions = batch.positions[rows]
        blocks = batch.block_tables[members, : positions.max() // BLOCK_TOKENS + 1]
        return Group(*map(self._upload, (rows, blocks, positions)))

    def _for_device(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def _upload(self, array: NDArray[Any]) -> Tensor:
        return self._for_device(array).to(self._device)


def _run(
    run: Pass, operators: TorchOperators, tokens: Tensor, rows: Tensor, clock: Clock | None
) -> Outcome:
    if clock is None:
        return Outcome(run(operators, tokens, rows), (), None)
    calls: list[Call] = []
    clock.mark()
    logits = run(watched(operators, calls, clock.mark), tokens, rows)
    return Outcome(logits, tuple(calls), clock)


def _open_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise SettingError("device", f"{name!r} cannot be used ({cause})") from error
