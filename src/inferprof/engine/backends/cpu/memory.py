"""Memory for weights, the KV cache and activations."""

import math

import numpy as np
from numpy.typing import DTypeLike

from inferprof.engine.backends.cpu.jit import Array

CACHE_LINE_BYTES = 64
HUGE_PAGE_BYTES = 2 * 2**20
_SLAB_BYTES = 256 * 2**20


def keep_freed_activations() -> None:
    """Stop glibc from handing activations back to the system, to fault them in again every layer.

    It holds on to twice the largest block, of up to 32 MiB, that it has seen freed.
    """
    np.empty(31 * 2**20, np.uint8)


class Arena:
    """Cuts arrays from large slabs, for which numpy asks for huge pages.

    A slab takes up memory only where it has been written.
    """

    def __init__(self) -> None:
        self._rest = np.zeros(0, np.uint8)

    def zeros(
        self, shape: tuple[int, ...], dtype: DTypeLike, alignment: int = CACHE_LINE_BYTES
    ) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if len(self._rest) < size + alignment:
            self._rest = np.zeros(max(size + alignment, _SLAB_BYTES), np.uint8)
        start = -self._rest.ctypes.data % alignment
        piece, self._rest = self._rest[start : start + size], self._rest[start + size :]
        return piece.view(dtype).reshape(shape)
