"""Notes a step's operators as they are called. A backend says how their ends are marked."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from numpy.typing import ArrayLike

from inferprof.engine.backends.operators import Linear, Operators, Tensor

_NAMES = [name for name in vars(Operators) if not name.startswith("_")]


class Call(NamedTuple):
    operator: str | Linear
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]


class Timing(NamedTuple):
    calls: tuple[Call, ...]
    marks_ns: ArrayLike
    """By `perf_counter_ns`: the start of the first call, then the end of each."""
    host_bound: bool = False
    """Whether the device kept waiting for their launches. The times are then the host's."""


def watched(operators: Operators, calls: list[Call], mark: Callable[[], object]) -> Operators:
    """Stand-ins that add each call to `calls`, and then `mark` its end."""

    def watch(name: str) -> Callable[..., Tensor]:
        operator = getattr(operators, name)

        def call(x: Tensor, *others: Any) -> Tensor:
            out = operator(x, *others)
            calls.append(Call(others[0] if name == "linear" else name, x.shape, out.shape))
            mark()
            return out

        return call

    return cast(Operators, SimpleNamespace(**{name: watch(name) for name in _NAMES}))
