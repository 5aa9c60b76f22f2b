"""What a model's operators, small kernels and collectives cost in a step, over all layers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from inferprof.limits.chips import Chip
from inferprof.limits.collectives import step_collectives
from inferprof.limits.model.architecture import Attention, Batch, Linear, Model, Operator, served_by
from inferprof.limits.model.reachable import reachable_us
from inferprof.limits.model.small_kernels import small_traffic
from inferprof.limits.roofline import arithmetic_us, traffic_us
from inferprof.limits.work import Work


class ModuleCost(NamedTuple):
    """Its fields are those of the view `step_costs`."""

    operator: int | None
    module: str
    kernel_class: str | None
    layers: int
    limit_us: float
    arithmetic_us: float
    traffic_us: float
    skewed_limit_us: float
    reachable_us: float


def costs_by_counts(model: Model, batch: Batch, mean: Batch, chip: Chip) -> Iterator[ModuleCost]:
    """Of the work on the chip that does not depend on the contexts' lengths.

    `mean` is the batch of the mean data-parallel group.
    """
    for number, operator in enumerate(model.operators):
        if not isinstance(operator, Attention):
            yield _cost(model, number, operator, served_by(operator, batch, mean), chip)
    yield from small_costs(model, batch, mean, chip)


def small_costs(model: Model, batch: Batch, mean: Batch, chip: Chip) -> Iterator[ModuleCost]:
    for module, (layers, kernels, moved_bytes) in small_traffic(model, batch, mean).items():
        each = Work(0, moved_bytes / kernels, "bf16")
        limit_us = kernels * each.limit_us(chip)
        usual = each._replace(moved_bytes=each.moved_bytes * _usual_traffic(model, module))
        reached_us = kernels * usual.predicted_us(chip)
        yield ModuleCost(None, module, None, layers, limit_us, 0.0, limit_us, limit_us, reached_us)


def attention_costs(model: Model, batch: Batch, chip: Chip) -> Iterator[ModuleCost]:
    for number, operator in enumerate(model.operators):
        if isinstance(operator, Attention):
            yield _cost(model, number, operator, batch, chip)


def collective_costs(model: Model, batch: Batch, mean: Batch, chip: Chip) -> Iterator[ModuleCost]:
    """Of a single step. There are none if the chip's link is not known."""
    if chip.link_gb_per_s is None or model.layout.devices == 1:
        return
    by_module = defaultdict(list)
    for each in step_collectives(model, batch, mean):
        by_module[each.module].append(each)
    with_experts = sum(layer.feed_forward == "experts" for layer in model.layers)
    for module, calls in by_module.items():
        limit_us = sum(each.calls * (each.limit_us(chip) or 0) for each in calls)
        reached_us = sum(each.calls * (each.reachable_us(chip) or 0) for each in calls)
        layers = len(model.layers) if module == "all_reduce" else with_experts
        yield ModuleCost(None, module, None, layers, limit_us, 0.0, 0.0, limit_us, reached_us)


def _cost(model: Model, number: int, operator: Operator, batch: Batch, chip: Chip) -> ModuleCost:
    layers = model.operators[operator]
    work = skewed = operator.work(batch, chip)
    if isinstance(operator, Linear) and operator.kernel_class == "moe":
        skewed = operator.skewed_work(batch, chip)
    return ModuleCost(
        *(number, operator.module, operator.kernel_class, layers),
        layers * work.limit_us(chip),
        layers * arithmetic_us(work.flops, work.dtype, chip),
        layers * traffic_us(work.moved_bytes, chip),
        layers * skewed.limit_us(chip),
        layers * reachable_us(operator, batch, chip),
    )


def _usual_traffic(model: Model, module: str) -> float:
    """As a multiple of the least: a norm also adds the residual, and rope turns the queries."""
    if module == "rope":
        mixers = (each for each in model.operators if isinstance(each, Attention))
        return 1 + min(each.heads / each.kv_heads for each in mixers if not each.is_indexer)
    return 2 if module == "norm" else 1
