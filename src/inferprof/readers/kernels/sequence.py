"""What steps are inferred from."""

from dataclasses import dataclass

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags


@dataclass(frozen=True)
class Sequence:
    """One device's compute kernels in the order of their launches, or else of their starts."""

    kernel: Integers
    """Which kernel it is, numbered from 0."""
    gap_ns: Integers
    """Idle time before it."""
    attention: Flags
    softmax: Flags
    matmul: Flags
    sampling: Flags
    embedding: Flags
    convolution: Flags
    training: bool
