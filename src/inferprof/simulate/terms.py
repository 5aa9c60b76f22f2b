"""The cost model: a step's time as a sum of terms, each an amount times a named constant."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from inferprof.limits.chips import Chip
from inferprof.limits.collectives import step_collectives
from inferprof.limits.model import Batch, Model, Requests
from inferprof.limits.model.architecture import Attention, Linear, Operator, served_by
from inferprof.limits.model.reachable import reachable_us
from inferprof.limits.model.small_kernels import small_traffic
from inferprof.simulate.constants import Constants

LIMIT = "limit"
"""In place of a constant: the amount is microseconds that no kernel avoids."""
EAGER = "eager_launch_us"
"""Its term is not added to a step. It is the least that a step with prompts takes."""
HOST = "host"
_ONE_TOKEN = Batch(decode=Requests.alike(1, 1, 1))
_ONE_PROMPT_TOKEN = Batch(prefill=Requests.alike(1, 1, 1))
_HIDDEN = ("shared_", "kv_a_proj")
"""These start beside other kernels, on a second stream or fused, so their fixed time is hidden."""
_ZIPF_EXPONENT = 1.2
"""Of wholly skewed routing, in which an expert's popularity falls as a power of its rank."""


class Term(NamedTuple):
    module: str
    constant: str
    amount: float


def total_us(terms: Iterable[Term], constants: Constants) -> float:
    return sum(amount * (1 if name == LIMIT else constants[name]) for _, name, amount in terms)


class StepTerms:
    """Of one rank in each pipeline stage, through which a step passes in turn."""

    def __init__(self, stages: tuple[Model, ...], chip: Chip) -> None:
        self.stages, self.chip = stages, chip
        operators: dict[Operator, int] = {}
        for stage in stages:
            for each, layers in stage.operators.items():
                operators[each] = operators.get(each, 0) + layers
        self.layers = sum(len(stage.layers) for stage in stages)
        self._linears = [(o, n) for o, n in operators.items() if isinstance(o, Linear)]
        self._mixers = [(o, n) for o, n in operators.items() if not isinstance(o, Linear)]
        self.small_kernels = sum(_kernels_beside(each) * n for each, n in operators.items())
        self.kernels = self.small_kernels + sum(operators.values())
        self._quantisations = sum(
            layers
            for each, layers in self._linears
            if each.precision.arithmetic(chip) != each.precision.activations
        )
        has_experts = any(each.experts > 1 for each, _ in self._linears)
        self.peers = stages[0].layout.dp if has_experts else 1
        """The data-parallel groups that meet at the experts, and so take every step together."""
        self._latencies_us: dict[tuple[int, bool], float] = {}

    def whole(self, batch: Batch, draft_tokens: int = 0, mean_tokens: int = 0) -> list[Term]:
        """All terms of a step but the one of `eager`.

        With the `mean_tokens` of the groups that share the experts, it is the slowest group's.
        """
        terms = [
            *self.by_tokens(batch.tokens, mean_tokens),
            *self.by_samples(batch.sampled_tokens),
            *self.attention(Batch(prefill=batch.prefill)),
            *self.attention(Batch(decode=batch.decode)),
            *self.waiting(0 if mean_tokens else batch.prefill.tokens),
        ]
        return [*terms, *self.draft(batch.decode.requests, draft_tokens)]

    def eager(self, batch: Batch) -> Term:
        """Steps with prompts run outside a captured graph, so the host launches every kernel."""
        return Term(HOST, EAGER, self.kernels if batch.prefill.tokens else 0)

    def by_tokens(self, tokens: int, mean_tokens: int = 0) -> Iterator[Term]:
        """What depends only on the number of tokens in the step."""
        batch, mean = (Batch(Requests(0, each)) for each in (tokens, mean_tokens or tokens))
        for linear, layers in self._linears:
            if not linear.is_head:
                yield from self._linear(linear, layers, served_by(linear, batch, mean))
        for stage in self.stages:
            yield from self._collectives(stage, batch, mean)
            moved_bytes = sum(
                each.moved_bytes for each in small_traffic(stage, batch, mean).values()
            )
            pass_us = 1e6 * moved_bytes / self.chip.memory_bytes_per_s
            yield Term("small_kernels", "small_kernel_passes", pass_us)
        yield Term("small_kernels", "small_kernel_us", self.small_kernels)
        yield Term("small_kernels", "quantising_us", self._quantisations)
        yield Term(HOST, "host_step_us", 1)

    def by_samples(self, samples: int) -> Iterator[Term]:
        """The output head, and what follows for each token that is sampled."""
        for linear, layers in self._linears:
            if linear.is_head:
                yield from self._linear(linear, layers, Batch(decode=Requests(samples, samples)))
        yield Term(HOST, "host_request_us", samples)

    def attention(self, batch: Batch) -> Iterator[Term]:
        """Of a batch with one phase."""
        prefills = bool(batch.prefill.tokens)
        loss = f"{'prefill' if prefills else 'decode'}_attention_loss_factor"
        for mixer, layers in self._mixers if batch.tokens else ():
            yield from self._kernel(mixer, layers, batch, "attention_latency_factor", loss)

    def waiting(self, prompt_tokens: int) -> Iterator[Term]:
        """For the peers' prompts, where those are not simulated."""
        if (others := self.peers - 1) and prompt_tokens:
            batch = Batch(prefill=Requests(0, prompt_tokens))
            own_us = sum(
                layers * each.work(batch, self.chip).limit_us(self.chip)
                for each, layers in self._linears
                if each.experts == 1 and not each.is_head
            )
            yield Term("waiting", "group_wait_share", others * own_us)

    def draft(self, requests: int, draft_tokens: int) -> Iterator[Term]:
        """Each draft token takes a pass through one mean layer and the head, as in EAGLE or MTP."""
        if requests and draft_tokens:
            for _, constant, amount in self.by_tokens(requests):
                yield Term("draft", constant, amount * draft_tokens / self.layers)
            for _, constant, amount in self.by_samples(requests):
                yield Term("draft", constant, amount * draft_tokens)

    def _linear(self, linear: Linear, layers: int, batch: Batch) -> Iterator[Term]:
        kind = "experts" if linear.experts > 1 else "matmul"
        yield from self._kernel(
            linear, layers, batch, f"{kind}_latency_factor", f"{kind}_loss_factor"
        )
        if linear.experts > 1:
            work = linear.work(batch, self.chip)
            read = _skewed_share(linear.experts, linear.experts_per_token, batch.tokens * linear.dp)
            skewed = work._replace(moved_bytes=read * work.moved_bytes)
            saved_us = work.limit_us(self.chip) - skewed.limit_us(self.chip)
            yield Term(linear.module, "routing_skew_share", -layers * saved_us)
            # All wait for the rank that reads most experts: the largest of `ep` binomial counts.
            mean = linear.matrices_read(batch)
            unread = max(1 - mean * linear.ep / linear.experts, 0)
            excess = sqrt(2 * log(linear.ep) * unread / mean)
            limit_us = layers * work.limit_us(self.chip)
            yield Term(linear.module, "expert_imbalance_factor", excess * limit_us)

    def _kernel(
        self, operator: Operator, layers: int, batch: Batch, latency: str, loss: str
    ) -> Iterator[Term]:
        limit_us, excess_us = self._limit_and_excess_us(operator, batch)
        prefills = isinstance(operator, Attention) and bool(batch.prefill.tokens)
        if (key := (id(operator), prefills)) not in self._latencies_us:
            least = _ONE_PROMPT_TOKEN if prefills else _ONE_TOKEN
            self._latencies_us[key] = self._limit_and_excess_us(operator, least)[1]
        latency_us = min(self._latencies_us[key], excess_us)
        yield Term(operator.module, LIMIT, layers * limit_us)
        yield Term(operator.module, "limit_loss_factor", layers * limit_us)
        if not operator.module.startswith(_HIDDEN):
            yield Term(operator.module, latency, layers * latency_us)
        yield Term(operator.module, loss, layers * (excess_us - latency_us))

    def _limit_and_excess_us(self, operator: Operator, batch: Batch) -> tuple[float, float]:
        limit_us = operator.work(batch, self.chip).limit_us(self.chip)
        return limit_us, reachable_us(operator, batch, self.chip) - limit_us

    def _collectives(self, stage: Model, batch: Batch, mean: Batch) -> Iterator[Term]:
        for each in step_collectives(stage, batch, mean) if stage.layout.devices > 1 else ():
            limit_us, reached_us = each.limit_us(self.chip), each.reachable_us(self.chip)
            if limit_us is None or reached_us is None:
                continue
            latency_us = each._replace(size_bytes=0).reachable_us(self.chip) or 0
            loss_us = max(reached_us - latency_us - limit_us, 0)
            yield Term(each.module, LIMIT, each.calls * limit_us)
            yield Term(each.module, "collective_latency_factor", each.calls * latency_us)
            yield Term(each.module, "collective_loss_factor", each.calls * loss_us)


def _kernels_beside(operator: Operator) -> int:
    """The small kernels that come with an operator."""
    if not isinstance(operator, Linear):
        # A norm, the rotation and the cache's write. The others also gate, convolve or pick.
        return 3 if operator.module == "attention" else 8
    if operator.module.startswith(_HIDDEN):
        return 0
    if operator.name == "router":
        return 2  # picking the experts, and adding up their results
    return 2 if operator.name.endswith("up_proj") else 0  # a norm or a sort, and the activation


@lru_cache(maxsize=4096)
def _skewed_share(experts: int, per_token: int, tokens: int) -> float:
    """The experts that skewed routing reads, over those that uniform routing does."""
    popularity = np.arange(1, experts + 1) ** -_ZIPF_EXPONENT
    chances = np.minimum(per_token * popularity / popularity.sum(), 1)
    skewed = max(float((1 - (1 - chances) ** tokens).sum()), per_token)
    return min(skewed / (experts * (1 - (1 - per_token / experts) ** tokens)), 1.0)
