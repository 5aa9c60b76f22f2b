"""An operator's arithmetic and traffic, and what they cost on a chip."""

from typing import NamedTuple

from inferprof.limits.amounts import most
from inferprof.limits.chips import Chip
from inferprof.limits.roofline import Limit, arithmetic_us, roofline, traffic_us

# No chip's shared cache is this many times as fast as its memory.
_CACHE_SPEEDUP = 10


class Work(NamedTuple):
    flops: float
    """In matrix products. Other arithmetic hides behind the traffic."""
    moved_bytes: float
    dtype: str
    """Of the products. Where there are any, the chip must have it."""

    def limit(self, chip: Chip) -> Limit:
        return roofline(self.flops, self.moved_bytes, self.dtype, chip)

    def limit_us(self, chip: Chip) -> float:
        """Unlike `limit`, it takes arrays too, as the methods below do."""
        compute_us = arithmetic_us(self.flops, self.dtype, chip)
        return most(compute_us, traffic_us(self.moved_bytes, chip))

    def is_compute_bound(self, chip: Chip) -> bool:
        return arithmetic_us(self.flops, self.dtype, chip) > traffic_us(self.moved_bytes, chip)

    def predicted_us(self, chip: Chip) -> float:
        """A launch, and the limit at the efficiencies that the chip's good matmuls sustain."""
        # 16-bit matmuls are the ones measured where memory is the bound.
        dtypes = (self.dtype, "bf16", "fp16", *chip.dtypes)
        tuning = chip.tuning_for(next(dtype for dtype in dtypes if dtype in chip.dtypes))
        flops = self.flops / tuning.compute_efficiency
        moved_bytes = self.moved_bytes / tuning.memory_efficiency
        return tuning.launch_us + Work(flops, moved_bytes, self.dtype).limit_us(chip)

    def cached_limit_us(self, chip: Chip) -> float:
        """The limit if earlier kernels left as much of the data in the cache as it holds."""
        missed = most(self.moved_bytes - chip.cache_bytes, self.moved_bytes / _CACHE_SPEEDUP)
        return Work(self.flops, missed, self.dtype).limit_us(chip)
