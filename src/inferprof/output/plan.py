"""One explained matmul plan as text."""

from collections.abc import Iterator

from inferprof.limits.matmul import Plan, Prediction
from inferprof.limits.matmul.explanation import Candidate, Explanation
from inferprof.limits.matmul.problem import format_axes
from inferprof.limits.matmul.timing import pipeline_bound
from inferprof.output.prose import wrapped
from inferprof.text.durations import duration
from inferprof.text.escapes import printable

_WIDTH = 100


def lines(explanation: Explanation) -> Iterator[str]:
    problem, prediction = explanation.problem, explanation.prediction
    yield (
        f"A[{format_axes(problem.batch_a)}, {problem.m}, {problem.k}] x "
        f"W[{format_axes(problem.batch_b)}, {problem.k}, {problem.n}], "
        f"{problem.dtype} on {printable(explanation.chip.name)}"
    )
    branch = prediction.branch and f"{prediction.branch} (policy {explanation.policy})"
    yield from _fields(
        {
            "branch": branch,
            "variant": prediction.plan.variant,
            "predicted": duration(prediction.predicted_us),
            "corrected": f"by {prediction.correction - 1:+.1%}, from the nearest measured shapes"
            if prediction.correction
            else None,
            "limit": f"{duration(prediction.limit_us)}, bound by {prediction.bound}",
        }
    )
    yield from ("", "Plan", *_fields(plan_fields(prediction.plan)))
    yield from ("", "Timing", *_fields(_timing(prediction)))
    if explanation.candidates:
        yield from ("", "Candidates")
    for candidate in explanation.candidates:
        yield from _candidate(candidate, prediction.plan)
    yield from ("", "Reasoning")
    for sentence in explanation.reasoning:
        yield from wrapped(f"- {sentence}", _WIDTH, "  ")


def _fields(values: dict[str, str | None]) -> list[str]:
    return [f"  {label:<12}{value}" for label, value in values.items() if value]


def _sizes(*sizes: int | None) -> str:
    return " x ".join(str(size) for size in sizes if size)


def plan_fields(plan: Plan) -> dict[str, str | None]:
    split = f"M in {plan.split_m}, N in {plan.split_n}, K in {plan.split_k}"
    if (plan.m_tail_split or 1) * (plan.n_tail_split or 1) > 1:
        split += f"; the last round's tiles are cut {_sizes(plan.m_tail_split, plan.n_tail_split)}"
    fields: dict[str, str | None] = {
        "cores": str(plan.used_cores),
        "rounds": str(plan.rounds),
        "split": split,
    }
    if plan.k_l1 is None:
        at_once = f", {plan.batch_l1} at a time" if plan.batch_l1 else ""
        return fields | {"tile": _sizes(plan.base_m, plan.base_n) + at_once}
    in_l0 = "merged" if plan.variant == "merge_batch" else "in L0"
    return fields | {
        "L1 tile": f"{_sizes(plan.m_l1, plan.n_l1)}, k_L1 = {plan.k_l1}, {plan.l1_buffers} buffers",
        "L0 tile": _sizes(plan.base_m, plan.base_n, plan.base_k),
        "batches": f"{plan.batch_l1} in L1, {plan.batch_l0} {in_l0}" if plan.batch_l1 else None,
        "output": "through UB" if plan.fixpipe_via_ub else "straight from L0C",
    }


def _timing(prediction: Prediction) -> dict[str, str | None]:
    timing = prediction.timing
    return {
        "load": duration(timing.load_us),
        "compute": duration(timing.compute_us),
        "write": duration(timing.write_us),
        "commands": f"{duration(timing.command_us)}, within the load",
        "reduce": duration(timing.reduce_us) if timing.reduce_us else None,
        "launch": duration(timing.launch_us),
        "total": f"{duration(timing.total_us)}, bound by {pipeline_bound(timing)}",
    }


def _candidate(candidate: Candidate, chosen: Plan) -> Iterator[str]:
    status = "legal" if candidate.legal else "not legal"
    if candidate.total_us is not None:
        status += f", {duration(candidate.total_us)}"
    if candidate.variant == chosen.variant:
        status += ", chosen"
    yield f"  {candidate.variant}: {status}"
    for condition in candidate.conditions:
        scope = " [only CANN asks]" if condition.cann_only else ""
        yield f"    {'pass' if condition.passed else 'FAIL'}  {condition.text}{scope}"
