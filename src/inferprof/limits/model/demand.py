"""What a GPU's kernel for an operator asks of it, once tiles and idle cores are counted."""

from typing import NamedTuple

from inferprof.limits.amounts import either, least, most, rounded_up
from inferprof.limits.chips import Chip
from inferprof.limits.chips.chip import KernelReach
from inferprof.limits.dtypes import BITS, element_bytes
from inferprof.limits.model.architecture import Attention, Batch, Linear, Requests
from inferprof.limits.model.precision import Precision

_TILE = 128
"""The side of a tile, and the step of a kernel's inner loop."""
_LEAST_ROWS = 64
"""That a tensor core multiplies at once."""
_MOST_SPLITS = 32
"""Of a request's context among cores."""


class Demand(NamedTuple):
    kind: str
    """`linear`, `experts`, `prefill_attention` or `decode_attention`."""
    compute_us: float
    """At the peak rate, with padding."""
    memory_us: float
    steps: float
    """Of the longest loop that one core runs alone."""
    waves: float
    activations_us: float
    """One pass over them."""

    def time_us(self, reach: KernelReach) -> float:
        parts = (
            self.compute_us / reach.compute_efficiency,
            self.memory_us / reach.memory_efficiency,
            self.steps * reach.step_ns / 1e3,
        )
        longest_us: float = sum(part**reach.overlap for part in parts) ** (1 / reach.overlap)
        around_us = self.waves * reach.wave_us + self.activations_us * reach.activation_passes
        return reach.launch_us + longest_us + around_us


def number_format(precision: Precision, chip: Chip) -> str:
    """Types that take the same kernels have one: `bf16`, `fp8`, `fp8_block`, `w4a16`, ..."""
    stored, multiplied = BITS[precision.stored], BITS[precision.arithmetic(chip)]
    if stored < multiplied:
        return f"w{stored}a{multiplied}"
    if multiplied == 8:
        return "fp8_block" if precision.block_scaled else "fp8"
    return "fp4" if multiplied == 4 else "bf16"


def linear_demand(linear: Linear, batch: Batch, chip: Chip) -> Demand:
    work, rows = linear.work(batch, chip), linear.rows(batch)
    inputs, outputs = linear.inputs, linear.outputs
    number_bytes = element_bytes(linear.precision.activations)
    byte_us = 1e6 / chip.memory_bytes_per_s
    steps = inputs * linear.precision.element_bytes / _TILE
    if linear.experts > 1:
        kind, matrices = "experts", linear.matrices_read(batch)
        # Each expert's last tile is half empty on average.
        padded_rows = most(rows + matrices * _LEAST_ROWS / 2, matrices * _LEAST_ROWS)
        # Sorting and summing go over all picks of the rank's own tokens, wherever they lead.
        picks = most(rows, batch.tokens * linear.experts_per_token)
        passed_bytes = picks * outputs * number_bytes
    else:
        kind, padded_rows = "linear", _LEAST_ROWS * rounded_up(rows / _LEAST_ROWS)
        passed_bytes = rows * inputs * number_bytes
    moved_bytes = work.moved_bytes + rows * (inputs + outputs) * number_bytes
    waves = padded_rows / _TILE * rounded_up(outputs / _TILE) / chip.cores
    flops = 2 * padded_rows * inputs * most(outputs, _TILE)
    compute_us = 1e6 * flops / chip.peak_flops(work.dtype)
    return Demand(kind, compute_us, moved_bytes * byte_us, steps, waves, passed_bytes * byte_us)


def attention_demand(attention: Attention, whole: Requests, chip: Chip, phase: str) -> Demand:
    """Of the requests of one phase, which must have some."""
    seen, heads, kv_heads = attention.seen(whole), attention.heads, attention.kv_heads
    entries = seen.kv_tokens / attention.compression
    pairs, new_tokens = seen.pairs / attention.compression, seen.tokens / seen.requests
    longest = least(entries / seen.requests, attention.window or attention.selected or entries)
    # The heads that share a KV head, for all of a request's new tokens, are the rows of its tiles.
    rows = new_tokens * heads / kv_heads
    tiles = seen.requests * kv_heads * rounded_up(rows / _TILE)
    if phase == "decode":
        flops = pairs * attention.decode_flops * most(_LEAST_ROWS / rows, 1)
        longest /= least(most(chip.cores / tiles, 1), _MOST_SPLITS)
    else:
        # Tiles that the mask cuts through are computed whole.
        cut_tiles = either(new_tokens > attention.window, 1.5, 0.5) if attention.window else 0.5
        flops = (pairs + seen.tokens * cut_tiles * _TILE) * attention.prefill_flops
    head_numbers = attention.prefill_flops / heads / 2
    query_bytes = (
        seen.tokens * heads * head_numbers * element_bytes(attention.precision.activations)
    )
    byte_us = 1e6 / chip.memory_bytes_per_s
    return Demand(
        kind=f"{phase}_attention",
        compute_us=1e6 * flops / chip.peak_flops(attention.precision.arithmetic(chip)),
        memory_us=(seen.kv_tokens * attention.token_bytes + query_bytes) * byte_us,
        steps=longest / _TILE * head_numbers / (2 * _TILE),
        waves=tiles / chip.cores,
        activations_us=query_bytes * byte_us,
    )
