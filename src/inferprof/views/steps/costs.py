"""What each of the model's operators costs in each step."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inferprof.limits.chips import Chip
from inferprof.limits.model import Model
from inferprof.limits.model.module_costs import (
    ModuleCost,
    attention_costs,
    collective_costs,
    costs_by_counts,
)
from inferprof.views import Views, per_target
from inferprof.views.modules.names import COLLECTIVES
from inferprof.views.steps.batch_arrays import StepBatches, bounds, steps_to_cost
from inferprof.views.steps.rows import has_step_limits
from inferprof.views.target.model import served_models

_TIMES = ("limit_us", "arithmetic_us", "traffic_us", "skewed_limit_us", "reachable_us")


@per_target
def costed_steps(views: Views) -> list[tuple[StepBatches, list[ModuleCost]]]:
    """A cost's times are arrays, with an entry for each of the steps."""
    return [
        (steps, list(_costs(model, steps, chip))) for model, chip, steps in steps_to_cost(views)
    ]


def step_costs(views: Views) -> Iterator[dict[str, Any]]:
    for steps, costs in costed_steps(views):
        for cost in costs:
            yield cost._asdict() | summed(steps, [cost]) | {"class": cost.kernel_class}


def class_costs(views: Views) -> Iterator[dict[str, Any]]:
    for steps, costs in costed_steps(views):
        for name in dict.fromkeys(cost.kernel_class for cost in costs if cost.kernel_class):
            own = [cost for cost in costs if cost.kernel_class == name]
            yield summed(steps, own) | {"class": name}


def step_totals(views: Views) -> Iterator[dict[str, Any]]:
    for steps, costs in costed_steps(views):
        counted = [cost for cost in costs if cost.kernel_class]
        by_compute = (cost.limit_us * (cost.arithmetic_us > cost.traffic_us) for cost in counted)
        yield summed(steps, counted) | {
            "compute_bound_us": sum(by_compute),
            "has_lengths": steps.has_lengths,
        }


def summed(
    steps: StepBatches, costs: Sequence[ModuleCost], at: Any = slice(None)
) -> dict[str, Any]:
    """The columns of some operators together, for the steps `at` these places."""
    columns: dict[str, Any] = {"rank": steps.rank[at], "step": steps.step[at]}
    for name in _TIMES:
        unknown = name == "reachable_us" and not steps.has_lengths
        known = [getattr(c, name) for c in costs if not (unknown and c.kernel_class == "attention")]
        columns[name] = sum(known, np.zeros(len(steps.step)))[at] if known else None
    if costs[0].module in COLLECTIVES:
        return columns | {"bound": "communication"}
    by_compute = [cost.arithmetic_us > cost.traffic_us for cost in costs]
    return columns | {"bound": bounds([cost.limit_us for cost in costs], by_compute, at)}


def _costs(model: Model, steps: StepBatches, chip: Chip) -> Iterator[ModuleCost]:
    yield from costs_by_counts(model, steps.batch, steps.mean, chip)
    yield from attention_costs(model, steps.batch, chip)
    yield from _collectives(model, steps, chip)


def _collectives(model: Model, steps: StepBatches, chip: Chip) -> Iterator[ModuleCost]:
    """Every step has the same ones."""
    batches, places = steps.sizes()
    for costs in zip(*(collective_costs(model, *each, chip) for each in batches), strict=True):
        times_us = np.array([(each.limit_us, each.reachable_us) for each in costs])
        limit_us, reachable_us = times_us[places].T
        yield costs[0]._replace(
            limit_us=limit_us, skewed_limit_us=limit_us, reachable_us=reachable_us
        )


def model_layers(views: Views) -> list[dict[str, Any]]:
    return [
        {"rank": rank, "layer": index, **vars(layer)}
        | {"operator": numbers[operator], "module": operator.module}
        for rank, model in served_models(views).by_rank.items()
        if (numbers := {operator: number for number, operator in enumerate(model.operators)})
        for index, layer in enumerate(model.layers)
        for operator in layer.operators
    ]


def time_apart(views: Views) -> str | list[Any]:
    """Without limits nothing is held against them, and the modules need not be found."""
    if not has_step_limits(views):
        return []
    return """SELECT rank, device, step, sum(duration_ns) / 1000 AS apart_us FROM module_times
        WHERE module IN ('draft', 'vision') GROUP BY ALL"""
