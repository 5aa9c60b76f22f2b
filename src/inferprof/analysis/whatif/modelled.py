"""The cost model of one rank, for the thousands of batches that a replay forms."""

from collections import defaultdict
from functools import lru_cache

from inferprof.analysis.whatif.measured import WHOLE, Times
from inferprof.analysis.whatif.rounding import neighbours, rounded_mean
from inferprof.limits.chips import Chip
from inferprof.limits.collectives import step_collectives
from inferprof.limits.model import Batch, Model, Requests
from inferprof.limits.model.architecture import Linear, served_by
from inferprof.limits.model.module_costs import small_costs
from inferprof.limits.model.reachable import reachable_us

BATCHES_KEPT = 2**14
_LONGEST_CONTEXT = 2**20


class Modelled:
    """What good kernels take for each module of one rank, as the report's `reachable_us`."""

    def __init__(self, model: Model, chip: Chip) -> None:
        self.model, self.chip = model, chip
        operators = model.operators.items()
        self._matrices = [(each, n) for each, n in operators if isinstance(each, Linear)]
        self._mixers = [(each, n) for each, n in operators if not isinstance(each, Linear)]
        # Few steps share their KV lengths, but many their token counts.
        kept = lru_cache(BATCHES_KEPT)
        self._of_batch, self._by_counts = kept(self._times_us), kept(self._without_mixers)
        self._by_tokens, self._by_samples = kept(self._body_us), kept(self._head_us)

    def __call__(self, batch: Batch, mean_tokens: float | None = None) -> Times:
        """`mean_tokens` is of the groups that share the experts. By default they are alike."""
        return self._of_batch(batch, mean_tokens)

    def _times_us(self, batch: Batch, mean_tokens: float | None) -> Times:
        mean = rounded_mean(mean_tokens) if mean_tokens else None
        times = self._by_counts(batch.tokens, batch.sampled_tokens, mean).copy()
        for each, layers in self._mixers:
            times[each.module] += layers * reachable_us(each, batch, self.chip)
        return {**times, WHOLE: sum(times.values())}

    def _without_mixers(self, tokens: int, sampled_tokens: int, mean: float | None) -> Times:
        """Planning a matmul is slow, so only round sizes are costed."""
        parts = [(self._by_tokens(size, mean or size), n) for size, n in neighbours(tokens).items()]
        parts += [(self._by_samples(size), n) for size, n in neighbours(sampled_tokens).items()]
        times: Times = defaultdict(float)
        for times_us, weight in parts:
            for module, time_us in times_us.items():
                times[module] += weight * time_us
        if self.model.layout.devices > 1:
            batch = Batch(Requests(sampled_tokens, tokens))
            for each in step_collectives(self.model, batch, Batch.of_tokens(mean or tokens)):
                times[each.module] += each.calls * (each.reachable_us(self.chip) or 0)
        return times

    def _body_us(self, tokens: int, mean_tokens: float) -> Times:
        batch, mean = Batch.of_tokens(tokens), Batch.of_tokens(mean_tokens)
        small = small_costs(self.model, batch, mean, self.chip)
        times = defaultdict(float, {cost.module: cost.reachable_us for cost in small})
        for each, layers in self._matrices:
            if not each.is_head:
                served = served_by(each, batch, mean)
                times[each.module] += layers * reachable_us(each, served, self.chip)
        return times

    def _head_us(self, sampled_tokens: int) -> Times:
        batch = Batch(Requests(sampled_tokens, sampled_tokens))
        heads = ((each, copies) for each, copies in self._matrices if each.is_head)
        return {each.module: n * reachable_us(each, batch, self.chip) for each, n in heads}

    def context_for(self, batch: Batch, attention_us: float) -> int:
        """The context at which a decode step's attention takes that long."""
        low, high = 1, _LONGEST_CONTEXT
        while high > max(low + 1, 1.02 * low):
            middle = max(round((low * high) ** 0.5), low + 1)
            slower = self(with_decodes(batch, context=middle)).get("attention", 0) > attention_us
            low, high = (low, middle) if slower else (middle, high)
        return low


def with_decodes(batch: Batch, requests: int | None = None, context: float | None = None) -> Batch:
    if not (own := batch.decode).requests or not (requests or context):
        return batch
    requests, context = requests or own.requests, context or own.kv_tokens / own.requests
    tokens = round(own.tokens / own.requests * requests)
    return batch._replace(decode=Requests.alike(requests, tokens, max(requests * context, tokens)))
