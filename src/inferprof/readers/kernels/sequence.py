"""What steps are inferred from."""

from dataclasses import dataclass

import numpy as np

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

    def layers(self, mixers: Integers, start: int, stop: int) -> int:
        """The calls of the most frequent kernel among the positions `mixers`, in this range."""
        own = mixers[slice(*np.searchsorted(mixers, (start, stop)))]
        # Beside an attention kernel, a softmax is a router's.
        own = own[named] if (named := self.attention[own]).any() else own
        return int(np.bincount(self.kernel[own]).max(initial=0))
