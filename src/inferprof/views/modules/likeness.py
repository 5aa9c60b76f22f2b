"""Tells in which steps a module is alike.

They have as many of its kernels, in the same layers, and record the same things of their batch.
"""

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags
from inferprof.views import Views, cached_per_capture
from inferprof.views.modules.grids import Grid
from inferprof.views.modules.names import MODULES
from inferprof.views.modules.runs import Run, runs_of

Hashes = NDArray[np.uint64]
StepKinds = dict[tuple[int, int | None, int], Integers]
"""By a run's rank, device and first step, a number for each step. No two devices share one."""


@cached_per_capture
def step_kinds(views: Views) -> StepKinds:
    found = views.arrays(
        """SELECT rank, step, hash(phase, prefill_tokens + decode_tokens > 0,
            prefill_kv_tokens > 0, decode_kv_tokens > 0) FROM steps"""
    )
    ranks, steps, hashes = (each.tolist() for each in found.values())
    recorded = dict(zip(zip(ranks, steps, strict=True), hashes, strict=True))
    numbers: dict[object, int] = {}
    kinds = {}
    for run in runs_of(views):
        keys = ((run.rank, run.device, recorded.get((run.rank, s))) for s in run.steps.tolist())
        kinds[_key(run)] = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return kinds


def likeness_of(grid: Grid, kinds: StepKinds, count: Integers, held: Flags) -> Hashes:
    """Of each row, from its count of kernels and the cells that hold any."""
    own = kinds[_key(grid.run)][grid.steps, None] * len(MODULES) + grid.modules
    found = _scrambled(own.ravel().astype(np.uint64)) + count.astype(np.uint64)
    found = _scrambled(_scrambled(found) + _of_cells(held))
    return found if grid.weight is None else found + _of_cells(grid.holding(grid.weight == 0))


def _key(run: Run) -> tuple[int, int | None, int]:
    return run.rank, run.device, int(run.steps[0])


def _of_cells(cells: Flags) -> Hashes:
    """Empty ones add nothing, as grids differ in width."""
    bits = np.packbits(cells, axis=1)
    words = np.zeros((len(bits), -(-bits.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : bits.shape[1]] = bits
    factors = _scrambled(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | 1
    found: Hashes = _scrambled(words) @ factors
    return found


def _scrambled(numbers: Hashes) -> Hashes:
    """With SplitMix64's constants. It keeps numbers apart, and 0 as it is."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        numbers = (numbers ^ (numbers >> shift)) * np.uint64(factor)
    return numbers
