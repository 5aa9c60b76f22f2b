"""The forwards that a data-parallel rank of vLLM runs, in no range, while it has no requests."""

from itertools import pairwise

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.readers.kernels.annotations import Annotation
from inferprof.readers.kernels.mark import Mark
from inferprof.readers.kernels.work import Work

# A dummy forward has a real one's layers, but no output head.
LEAST_SHARE = 0.8


def dummy_batches(launched: Work, matmuls_per_step: int) -> list[Mark]:
    """Those among the kernels that were launched, in this order, after one step's range."""
    at_ns, classes = launched.deciding_ns, launched.kernel_class
    # The real step's sampling comes first, and a dummy batch samples nothing.
    sampled = int(np.flatnonzero(classes.among("sampling")).max(initial=-1))
    matmuls = np.flatnonzero(classes.among("matmul"))
    matmuls = matmuls[matmuls > sampled]
    if not (size := _matmuls_in_each(len(matmuls), matmuls_per_step)):
        return []
    cuts = [_widest_gap(at_ns, sampled, matmuls[0]) if sampled >= 0 else 0]
    cuts += [
        _start_of_forward(at_ns, matmuls[at - 1], matmuls[at], matmuls[0] - cuts[0])
        for at in range(size, len(matmuls), size)
    ]
    return [
        Mark("dummy batch", int(at_ns[start]), int(at_ns[stop - 1]), Annotation())
        for start, stop in pairwise([*cuts, len(at_ns)])
    ]


def _matmuls_in_each(total: int, per_step: int) -> int | None:
    """None unless the matmuls divide into forwards about as long as a real one."""
    sizes = range(per_step, int(np.ceil(per_step * LEAST_SHARE)) - 1, -1)
    return next((size for size in sizes if total and total % size == 0), None)


def _widest_gap(at_ns: Integers, after: int, until: int) -> int:
    return int(after + 1 + np.argmax(np.diff(at_ns[after : until + 1])))


def _start_of_forward(at_ns: Integers, last_matmul: int, next_matmul: int, lead: int) -> int:
    """A forward launches as many kernels before its first matmul as the first forward did."""
    start = int(next_matmul - lead)
    is_clean = start > last_matmul and at_ns[start] > at_ns[start - 1]
    return start if is_clean else _widest_gap(at_ns, last_matmul, next_matmul)
