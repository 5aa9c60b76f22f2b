"""The limit and the prediction of each call whose work is known."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from inferprof.limits.chips import Chip
from inferprof.limits.matmul import Matmul, predict_all, recorded_matmul
from inferprof.limits.operators.attention import attention_work
from inferprof.limits.operators.call import Call
from inferprof.limits.operators.traffic import moved_bytes
from inferprof.limits.roofline import Bound
from inferprof.limits.work import Work

# A CPU trace lists these and, inside them, the operators that do their work.
_DELEGATING = {
    f"aten::{name}"
    for name in (
        *("linear", "matmul", "mv", "mean", "rms_norm", "_fused_rms_norm", "softmax", "rsub"),
        *("log_softmax", "embedding", "relu", "relu_", "zero_"),
    )
}


class Cost(NamedTuple):
    limit_us: float
    predicted_us: float
    cached_limit_us: float
    flops: float
    moved_bytes: float
    bound: Bound
    plan: str | None = None
    """Of a matmul on Ascend."""

    @classmethod
    def of(cls, work: Work, chip: Chip) -> "Cost":
        limit_us, bound = work.limit(chip)
        times_us = limit_us, work.predicted_us(chip), work.cached_limit_us(chip)
        return cls(*times_us, work.flops, work.moved_bytes, bound)


def costs(calls: Iterable[Call], chip: Chip) -> dict[Call, Cost]:
    """Calls are left out if their work is unknown, or is in a type that the chip lacks."""
    found, matmuls = {}, {}
    for call in calls:
        if chip.kind == "cpu" and call.type in _DELEGATING:
            continue
        work = _recorded_work(call)
        if work is None or (work.dtype and work.dtype not in chip.dtypes):
            continue
        if isinstance(work, Matmul):
            matmuls[call] = _as_multiplied(work, chip)
        else:
            found[call] = Cost.of(work, chip)
    planned = _planned(list(set(matmuls.values())), chip)
    return found | {call: planned[problem] for call, problem in matmuls.items()}


@lru_cache(maxsize=2**14)
def _recorded_work(call: Call) -> Matmul | Work | None:
    """The same on every chip that is asked about."""
    problem = recorded_matmul(
        *(call.type, call.input_shapes, call.input_dtypes, call.input_formats),
        *(call.output_shapes, call.output_dtypes, call.kernel_name or "", bool(call.hf32)),
    )
    if work := problem or attention_work(call):
        return work
    traffic_bytes = moved_bytes(call)
    return Work(0, traffic_bytes, "") if traffic_bytes else None


def _as_multiplied(problem: Matmul, chip: Chip) -> Matmul:
    """CPU kernels round the activations to multiply with int8 weights in integers."""
    integer = chip.kind == "cpu" and problem.weight_dtype == "int8" and "int8" in chip.dtypes
    return replace(problem, dtype="int8") if integer else problem


def _planned(problems: list[Matmul], chip: Chip) -> dict[Matmul, Cost]:
    return {
        problem: Cost.of(problem.work, chip)._replace(
            predicted_us=prediction.predicted_us,
            plan=f"{prediction.branch}: {prediction.plan.summary}" if chip.ascend else None,
        )
        for problem, prediction in zip(problems, predict_all(problems, chip), strict=True)
    }
