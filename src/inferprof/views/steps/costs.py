"""What each of the model's operators costs in each step."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from inferprof.limits.chips import Chip
from inferprof.limits.collectives import step_collectives
from inferprof.limits.model import Batch, Model
from inferprof.limits.model.architecture import Attention, Linear, Requests
from inferprof.limits.model.reachable import reachable_us
from inferprof.limits.model.small_kernels import small_traffic
from inferprof.limits.roofline import roofline
from inferprof.limits.work import Work
from inferprof.views import Views
from inferprof.views.steps.batches import step_batches
from inferprof.views.steps.rows import has_step_limits
from inferprof.views.target.chips import chips
from inferprof.views.target.model import served_models


class ModuleCost(NamedTuple):
    """The columns of `step_costs` after the rank and the step."""

    operator: int | None
    module: str
    kernel_class: str | None
    layers: int
    limit_us: float
    arithmetic_us: float
    traffic_us: float
    skewed_limit_us: float
    reachable_us: float | None
    bound: str


def step_costs(views: Views) -> dict[str, Any]:
    models, by_rank = served_models(views).by_rank, chips(views)
    if not models:
        return {}
    alike = {
        (id(models[rank]), by_rank[rank].chip): rank for rank in models.keys() & by_rank.keys()
    }
    costs = {key: Costs(models[rank], by_rank[rank].chip) for key, rank in alike.items()}
    rows = [
        (rank, step, *cost)
        for rank, step, batch, has_lengths in step_batches(views)
        if rank in models and rank in by_rank
        for cost in costs[id(models[rank]), by_rank[rank].chip].of(batch, has_lengths)
    ]
    names = ["rank", "step", *ModuleCost._fields]
    names[names.index("kernel_class")] = "class"
    return dict(zip(names, zip(*rows, strict=True), strict=False))


class Costs:
    def __init__(self, model: Model, chip: Chip) -> None:
        self._model, self._chip = model, chip
        # Few steps share their KV lengths, but many their token counts.
        self._by_counts = lru_cache(maxsize=None)(self._without_lengths)

    def of(self, batch: Batch, knows_lengths: bool = True) -> list[ModuleCost]:
        counts = Batch(*(Requests(each.requests, each.tokens) for each in batch))
        attention = self._operators(batch, attention=True)
        if not knows_lengths:
            attention = (cost._replace(reachable_us=None) for cost in attention)
        return [*self._by_counts(counts), *attention]

    def _without_lengths(self, batch: Batch) -> list[ModuleCost]:
        operators = self._operators(batch, attention=False)
        return [*operators, *self._small_kernels(batch), *self._collectives(batch)]

    def _operators(self, batch: Batch, *, attention: bool) -> Iterator[ModuleCost]:
        chip = self._chip
        for number, (operator, layers) in enumerate(self._model.operators.items()):
            if isinstance(operator, Attention) != attention:
                continue
            flops, moved_bytes, dtype = work = operator.work(batch, chip)
            limit = least = work.limit(chip)
            if isinstance(operator, Linear) and operator.kernel_class == "moe":
                least = operator.skewed_work(batch, chip).limit(chip)
            yield ModuleCost(
                *(number, operator.module, operator.kernel_class, layers),
                layers * limit.limit_us,
                layers * roofline(flops, 0, dtype, chip).limit_us,
                layers * roofline(0, moved_bytes, dtype, chip).limit_us,
                layers * least.limit_us,
                layers * reachable_us(operator, batch, chip),
                limit.bound,
            )

    def _small_kernels(self, batch: Batch) -> Iterator[ModuleCost]:
        for module, (layers, kernels, moved_bytes) in small_traffic(self._model, batch).items():
            each = Work(0, moved_bytes / kernels, "bf16")
            limit_us = kernels * each.limit(self._chip).limit_us
            usual = each._replace(moved_bytes=each.moved_bytes * self._usual_traffic(module))
            reached_us = kernels * usual.predicted_us(self._chip)
            times = (limit_us, 0.0, limit_us, limit_us, reached_us)
            yield ModuleCost(None, module, None, layers, *times, "memory")

    def _usual_traffic(self, module: str) -> float:
        """As a multiple of the least: a norm also adds the residual, and rope turns the queries."""
        if module == "rope":
            mixers = (each for each in self._model.operators if isinstance(each, Attention))
            return 1 + min(each.heads / each.kv_heads for each in mixers if not each.is_indexer)
        return 2 if module == "norm" else 1

    def _collectives(self, batch: Batch) -> Iterator[ModuleCost]:
        layers, chip = self._model.layers, self._chip
        if chip.link_gb_per_s is None:
            return
        by_module = defaultdict(list)
        for each in step_collectives(self._model, batch):
            by_module[each.module].append(each)
        with_experts = sum(layer.feed_forward == "experts" for layer in layers)
        for module, calls in by_module.items():
            limit_us = sum(each.calls * (each.limit_us(chip) or 0) for each in calls)
            reached_us = sum(each.calls * (each.reachable_us(chip) or 0) for each in calls)
            count = len(layers) if module == "all_reduce" else with_experts
            times = (limit_us, 0.0, 0.0, limit_us, reached_us)
            yield ModuleCost(None, module, None, count, *times, "communication")


def model_layers(views: Views) -> list[dict[str, Any]]:
    return [
        {"rank": rank, "layer": index, "operator": numbers[operator], **vars(layer)}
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
