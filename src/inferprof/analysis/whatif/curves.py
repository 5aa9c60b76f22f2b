"""Each module's time for any batch: the cost model, bent to what the capture measured."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from math import ceil, log2
from statistics import median

import numpy as np

from inferprof.analysis.whatif.measured import IDLE, WHOLE, MeasuredStep
from inferprof.limits.chips import Chip
from inferprof.limits.collectives import step_collectives
from inferprof.limits.model import Batch, Model, Requests
from inferprof.limits.model.architecture import Attention
from inferprof.limits.model.module_costs import costs_by_counts
from inferprof.limits.model.reachable import reachable_us
from inferprof.views.modules.names import COLLECTIVES

_BY_SAMPLES = ("lm_head", "sampling", IDLE)
_MOST_STEPS_PER_SIZE = 24
_LONGEST_CONTEXT = 2**20
_LATEST_KEPT = 4
Times = dict[str, float]


def rounded(count: int) -> int:
    """To five binary digits, so that few sizes need to be costed."""
    dropped = max(count.bit_length() - 5, 0)
    return round(count / (1 << dropped)) << dropped


def rounded_mean(tokens: float) -> float:
    return rounded(ceil(16 * tokens)) / 16


def _with_rounded_tokens(own: Requests) -> Requests:
    tokens = rounded(own.tokens)
    return Requests(own.requests, tokens, max(own.kv_tokens, tokens), own.pairs)


class Modelled:
    """What good kernels take for each module of one rank, as the report's `reachable_us`."""

    def __init__(self, model: Model, chip: Chip) -> None:
        self.model, self.chip = model, chip
        self._attending = [
            (op, n) for op, n in model.operators.items() if isinstance(op, Attention)
        ]
        # Few steps share their KV lengths, but many their token counts.
        self._by_counts = cache(self._without_attention)
        self._of_latest = lru_cache(_LATEST_KEPT)(self._times_us)

    def __call__(self, batch: Batch, mean_tokens: float | None = None) -> Times:
        """`mean_tokens` is of the groups that share the experts. By default they are alike."""
        return self._of_latest(batch, mean_tokens)

    def _times_us(self, batch: Batch, mean_tokens: float | None) -> Times:
        prefill, decode = map(_with_rounded_tokens, batch)
        counts = Batch(Requests(*prefill[:2]), Requests(*decode[:2]))
        mean = Batch.of_tokens(rounded_mean(mean_tokens)) if mean_tokens else counts
        times = self._by_counts(counts, mean).copy()
        for each, layers in self._attending:
            times[each.module] += layers * reachable_us(each, Batch(prefill, decode), self.chip)
        return {**times, WHOLE: sum(times.values())}

    def _without_attention(self, batch: Batch, mean: Batch) -> Times:
        times: Times = defaultdict(float)
        for cost in costs_by_counts(self.model, batch, mean, self.chip):
            times[cost.module] += cost.reachable_us
        for each in step_collectives(self.model, batch, mean):
            times[each.module] += each.calls * (each.reachable_us(self.chip) or 0)
        return times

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


class Curves:
    """A module's measured time over its modelled one is known for the sizes of step in the capture.

    Between them that ratio is interpolated, and beyond them the nearest holds.
    """

    def __init__(self, steps: Sequence[MeasuredStep], before: Modelled | None) -> None:
        self._before = before
        self.modules = list(dict.fromkeys(module for step in steps for module in step.times_us))
        alike = defaultdict(list)
        for step in steps:
            if batch := step.batch:
                prefills, *sizes = _size(batch, step.mean_tokens)
                alike[prefills, *(round(2 * log2(n)) for n in sizes)].append((batch, step))
        ratios: dict[tuple[str, bool], dict[float, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for group in alike.values():
            for batch, step in group[:: len(group) // _MOST_STEPS_PER_SIZE + 1]:
                for module, scale in self._scales(batch, before, step.mean_tokens).items():
                    place = round(2 * _place(module, *_size(batch, step.mean_tokens))) / 2
                    key = _key(module, bool(batch.prefill.tokens))
                    ratios[key][place].append(step.times_us.get(module, 0) / scale)
        self._ratios = {
            key: (sorted(by_place), [median(by_place[place]) for place in sorted(by_place)])
            for key, by_place in ratios.items()
        }
        self._interpolated = cache(self._ratios_at)

    def __call__(self, batch: Batch, after: Modelled | None, mean_tokens: float | None) -> Times:
        ratios = self._interpolated(*_size(batch, mean_tokens))
        scales = self._scales(batch, after, mean_tokens)
        return {module: scales[module] * ratio for module, ratio in ratios.items()}

    def _ratios_at(self, prefills: bool, tokens: int, sampled_tokens: int, mean: float) -> Times:
        ratios = {}
        for module in self.modules:
            _, apart = key = _key(module, prefills)
            if known := self._ratios.get(key) or self._ratios.get((module, not apart)):
                place = _place(module, prefills, tokens, sampled_tokens, mean)
                ratios[module] = float(np.interp(place, *known))
        return ratios

    def _scales(self, batch: Batch, modelled: Modelled | None, mean_tokens: float | None) -> Times:
        """What each measured module's time is taken to be proportional to."""
        if modelled is None or self._before is None:
            return dict.fromkeys(self.modules, 1.0)
        times = modelled(batch, mean_tokens)
        before = times if modelled is self._before else self._before(batch, mean_tokens)
        # Kernels that the model does not know are small ones, and change as the norms do.
        scales = {
            name: times.get(name, 0) if before.get(name) else times["norm"] for name in self.modules
        }
        unmodelled = {
            IDLE: 1.0,
            "draft": times[WHOLE],
            "experts_other": times.get("experts_down_proj"),
        }
        unmodelled["sampling"] = times["norm"] / before["norm"] * (1 + batch.sampled_tokens)
        for name in self.modules:
            if not before.get(name) and (scale := unmodelled.get(name)):
                scales[name] = scale
            elif not before.get(name) and name in COLLECTIVES:
                sums = [sum(each.get(kind, 0) for kind in COLLECTIVES) for each in (before, times)]
                scales[name] = sums[1] if sums[0] else 1.0
        return scales


def _size(batch: Batch, mean_tokens: float | None) -> tuple[bool, int, int, float]:
    mean = rounded_mean(mean_tokens) if mean_tokens else batch.tokens
    return bool(batch.prefill.tokens), batch.tokens, batch.sampled_tokens, mean


def _key(module: str, prefills: bool) -> tuple[str, bool]:
    """Attention, a draft model and the host work in another way when a step has prompts."""
    return module, module in ("attention", "draft", IDLE, WHOLE) and prefills


def _place(module: str, prefills: bool, tokens: int, sampled_tokens: int, mean: float) -> float:
    if module.startswith("experts_"):
        return log2(mean)
    by_samples = module in _BY_SAMPLES and not (module == IDLE and prefills)
    return log2(sampled_tokens if by_samples else tokens)
