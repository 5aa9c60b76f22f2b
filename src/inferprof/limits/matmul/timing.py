"""The time of a pipeline that loads, computes and writes at once. One model serves all chips."""

from collections.abc import Iterable, Sequence
from typing import Generic

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from inferprof.limits.chips import Chip
from inferprof.limits.chips.chip import Tuning
from inferprof.limits.matmul.plan import Amount, Floats, PipelineWork


class Timing(Struct, Generic[Amount], frozen=True, gc=False):
    load_us: Amount
    compute_us: Amount
    write_us: Amount
    command_us: Amount  # part of the busiest core's loading
    reduce_us: Amount  # adding up a split K
    launch_us: Amount  # with the start and end of each round
    total_us: Amount


def work_of(columns: Iterable[Floats]) -> PipelineWork[Floats]:
    return PipelineWork(**dict(zip(PipelineWork.__struct_fields__, columns, strict=True)))


def stack(works: Sequence[PipelineWork[float]]) -> PipelineWork[Floats]:
    return work_of(np.array([astuple(work) for work in works], dtype=float).T.copy())


def pick(timing: Timing[Floats], positions: Sequence[int]) -> list[Timing[float]]:
    columns = (column[positions].tolist() for column in astuple(timing))
    return [Timing(*row) for row in zip(*columns, strict=True)]


def time_pipeline(work: PipelineWork[Floats], chip: Chip, tuning: Tuning) -> Timing[Floats]:
    # Rates are in bytes per microsecond.
    cache_rate, core_rate = tuning.cache_tb_per_s * 1e6, tuning.core_gb_per_s * 1e3
    write_rate = chip.ascend.fixpipe_rate * chip.ascend.clock_mhz if chip.ascend else core_rate

    command_us = work.commands * (tuning.command_ns / 1e3)
    core_load_us = work.core_loaded_bytes / core_rate + command_us
    aligned_load_us = np.maximum(_shared_load_us(work, chip, tuning), core_load_us)
    misaligned = tuning.misaligned_cost * work.misaligned_share
    load_us = aligned_load_us * (1 + misaligned + tuning.conflict_cost * work.conflict_share)
    compute_us = np.maximum(work.compute_us / tuning.compute_efficiency, work.move_us)
    write_us = np.maximum(work.core_written_bytes / write_rate, work.output_bytes / cache_rate)
    longest_us = np.maximum(np.maximum(load_us, compute_us), write_us)
    unhidden_us = tuning.serial_share * (load_us + compute_us + write_us - longest_us)

    joining_us = (work.partial_bytes + work.output_bytes) / cache_rate + tuning.sync_us
    reduce_us = np.where(work.partial_bytes > 0, joining_us, 0.0)
    start_us = tuning.launch_us + tuning.core_start_us * work.core_share
    launch_us = start_us + tuning.round_us * work.rounds
    total_us = np.maximum(launch_us + longest_us + unhidden_us + reduce_us, tuning.dispatch_us)
    return Timing(load_us, compute_us, write_us, command_us, reduce_us, launch_us, total_us)


def _shared_load_us(work: PipelineWork[Floats], chip: Chip, tuning: Tuning) -> Floats:
    """First reads come from memory and re-reads from the cache, as far as the data fits there."""
    operand_bytes = work.input_bytes + work.output_bytes
    evicted = _evicted_share(operand_bytes, chip.cache_bytes)
    between_calls = operand_bytes + (tuning.weight_copies - 1) * work.weight_bytes
    cold = _evicted_share(between_calls, max(tuning.resident_share * chip.cache_bytes, 1))
    reread_bytes = work.loaded_bytes - work.input_bytes
    missed_bytes = cold * work.input_bytes + tuning.reread_miss_share * evicted * reread_bytes
    memory_rate = chip.memory_bytes_per_s / 1e6 * tuning.memory_efficiency
    memory_us = (missed_bytes + evicted * work.output_bytes) / memory_rate
    return memory_us + (work.loaded_bytes - missed_bytes) / (tuning.cache_tb_per_s * 1e6)


def _evicted_share(operand_bytes: Floats, cache_bytes: float) -> Floats:
    """Nothing while the data takes half the cache, and all at one and a half times its size."""
    return np.clip(operand_bytes / cache_bytes - 0.5, 0, 1)


def pipeline_bound(timing: Timing[float]) -> str:
    """What takes longest: `load`, `commands`, `compute`, `write`, `reduce` or `launch`."""
    parts = {
        "commands" if timing.command_us > timing.load_us / 2 else "load": timing.load_us,
        "compute": timing.compute_us,
        "write": timing.write_us,
        "reduce": timing.reduce_us,
        "launch": timing.launch_us,
    }
    return max(parts, key=parts.__getitem__)
