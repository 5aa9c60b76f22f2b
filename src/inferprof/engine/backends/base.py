"""What a backend provides."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import NDArray

from inferprof.engine.backends.operators import Linear, Pass, Tensor
from inferprof.engine.backends.timing import Timing
from inferprof.engine.batch import ForwardBatch
from inferprof.engine.rope import Floats
from inferprof.engine.sampling.sampler import Draw, Picked


class Backend(Protocol):
    """Any method may raise MemoryError, for the host's memory or the device's."""

    dtype: str
    """Of activations and the KV cache: float32, bfloat16 or float16."""
    threads: int

    def device_facts(self) -> dict[str, Any]:
        """The platform, and an accelerator's chip, named as in a capture's `devices` table."""

    def load_table(self, weight: NDArray[Any]) -> Tensor: ...

    def load_norm(self, weight: NDArray[Any]) -> Tensor: ...

    def load_linear(self, name: str, weight: NDArray[Any], bias: NDArray[Any] | None) -> Linear: ...

    def make_cache(self, blocks: int) -> tuple[Tensor, Tensor]:
        """One layer's keys and values, each indexed first by block."""

    def marking(self, batch: ForwardBatch) -> AbstractContextManager[object]:
        """Shows the device's profiler that all within is one step."""

    def step(
        self, run: Pass, batch: ForwardBatch, rotations: Floats, *, timed: bool
    ) -> tuple[Tensor, Timing | None]:
        """Run a whole step: by calling `run`, or by replaying what it called for a like batch.

        `run` is the same in every step. The logits are valid until the next.
        """

    def pick(self, logits: Tensor, draws: Iterable[Draw | None]) -> Sequence[Picked]:
        """For each row, the token of its draw or else the row itself."""
