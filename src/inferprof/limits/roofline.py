"""The time that a piece of work cannot beat."""

from typing import Literal, NamedTuple

from inferprof.limits.amounts import some
from inferprof.limits.chips import Chip

Bound = Literal["compute", "memory"]


class Limit(NamedTuple):
    limit_us: float
    bound: Bound


def roofline(flops: float, moved_bytes: float, dtype: str, chip: Chip) -> Limit:
    """The longer of the arithmetic at peak rate and the bytes at full memory bandwidth.

    It holds where the inputs come from memory and the result goes back there. Work that is smaller
    than `chip.cache_bytes` and finds its data in the cache can be quicker.
    """
    compute_us, memory_us = arithmetic_us(flops, dtype, chip), traffic_us(moved_bytes, chip)
    return Limit(compute_us, "compute") if compute_us > memory_us else Limit(memory_us, "memory")


def arithmetic_us(flops: float, dtype: str, chip: Chip) -> float:
    return 1e6 * flops / chip.peak_flops(dtype) if some(flops) else 0.0


def traffic_us(moved_bytes: float, chip: Chip) -> float:
    return 1e6 * moved_bytes / chip.memory_bytes_per_s
