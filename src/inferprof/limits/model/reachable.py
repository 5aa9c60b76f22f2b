"""What good kernels are known to take for a model's operators on a chip."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil

import numpy as np
from msgspec.structs import replace

from inferprof.limits.amounts import distinct_pairs, most, some
from inferprof.limits.chips import Chip, load_chip
from inferprof.limits.chips.chip import KernelReach
from inferprof.limits.matmul import Matmul, predict_all
from inferprof.limits.model.architecture import Attention, Batch, Linear, Operator
from inferprof.limits.model.demand import attention_demand, linear_demand, number_format

_TYPICAL_GPU = "h100"
"""Its attention and expert kernels stand in on a GPU whose own were not measured."""
_ALIKE = {"fp8": "fp8_block", "fp8_block": "fp8", "w4a8": "w4a16", "w8a16": "w4a16"}
_QUANTISING_PASSES = 1.5
"""One kernel reads an input in 16 bits and writes it in 8. The timed ones took more passes."""
_MOST_PLANS_KEPT = 2**16


def reachable_us(operator: Operator, batch: Batch, chip: Chip) -> float:
    """For one layer. It is never under the limit.

    Experts include their share of the sorting, activation and summing around them, and quantised
    matmuls the quantising of their input.
    """
    work = operator.work(batch, chip)
    predicted_us = None
    if isinstance(operator, Linear):
        predicted_us = _linear_us(operator, batch, chip, work.dtype)
    elif isinstance(operator, Attention):
        predicted_us = _attention_us(operator, batch, chip)
    return most(
        work.predicted_us(chip) if predicted_us is None else predicted_us, work.limit_us(chip)
    )


def _linear_us(linear: Linear, batch: Batch, chip: Chip, dtype: str) -> float:
    kind = "experts" if linear.experts > 1 else "linear"
    # A dtype with a tuning of its own has been calibrated, which is the better evidence.
    calibrated = kind == "linear" and dtype in chip.tuning
    reach = None if calibrated else _reach(chip, kind, number_format(linear.precision, chip))
    if reach is not None:
        return linear_demand(linear, batch, chip).time_us(reach)
    rows, matrices = linear.rows(batch), linear.matrices_read(batch)
    if not isinstance(rows, np.ndarray):
        return _planned_us([_as_matmul(linear, rows, matrices, dtype)], chip)[0]
    sizes, places = distinct_pairs(rows, matrices)
    return np.array(_planned_us([_as_matmul(linear, *each, dtype) for each in sizes], chip))[places]


def _attention_us(attention: Attention, batch: Batch, chip: Chip) -> float | None:
    times_us, launches_us = [], []
    for phase, requests in batch._asdict().items():
        reach = _reach(chip, f"{phase}_attention", number_format(attention.precision, chip))
        if reach and some(requests.requests) and some(requests.tokens):
            times_us.append(attention_demand(attention, requests, chip, phase).time_us(reach))
            launches_us.append(reach.launch_us)
    # One kernel serves both phases of a mixed step.
    return sum(times_us) - sum(launches_us) + max(launches_us) if times_us else None


@lru_cache(maxsize=1024)
def _reach(chip: Chip, kind: str, numbers: str) -> KernelReach | None:
    kernels = chip.kernels
    if not kernels and chip.kind == "gpu" and kind != "linear":
        kernels = load_chip(_TYPICAL_GPU).kernels
    keys = (f"{kind}_{each}" for each in (numbers, _ALIKE.get(numbers), "bf16"))
    reach = next((kernels[key] for key in keys if key in kernels), None)
    if reach and kind == "linear":
        return replace(reach, activation_passes=min(reach.activation_passes, _QUANTISING_PASSES))
    return reach


def _planned_us(matmuls: Sequence[Matmul], chip: Chip) -> list[float]:
    known_us = _plans_us(chip)
    if len(known_us) > _MOST_PLANS_KEPT:
        _plans_us.cache_clear()
    new = list(dict.fromkeys(each for each in matmuls if each not in known_us))
    known_us.update(zip(new, (each.predicted_us for each in predict_all(new, chip)), strict=True))
    return [known_us[each] for each in matmuls]


@lru_cache(maxsize=16)
def _plans_us(chip: Chip) -> dict[Matmul, float]:
    return {}


def _as_matmul(linear: Linear, rows: float, matrices_read: float, dtype: str) -> Matmul:
    """Experts are a batch of products with equal shares of the rows."""
    matrices = max(round(matrices_read), 1)
    return Matmul(
        m=max(ceil(rows / matrices), 1),
        n=linear.outputs,
        k=linear.inputs,
        dtype=dtype,
        batch_a=(matrices,),
        batch_b=(matrices,),
        weight_dtype=linear.precision.stored,
        trans_b=True,
    )
