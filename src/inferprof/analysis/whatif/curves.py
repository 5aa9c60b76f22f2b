"""Each module's time for any batch: the cost model, bent to what the capture measured."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import log2
from statistics import median

import numpy as np

from inferprof.analysis.whatif.measured import IDLE, WHOLE, MeasuredStep, Times
from inferprof.analysis.whatif.modelled import BATCHES_KEPT, Modelled
from inferprof.analysis.whatif.rounding import rounded_mean
from inferprof.limits.model import Batch
from inferprof.views.modules.names import COLLECTIVES

_BY_SAMPLES = ("lm_head", "sampling", IDLE)
_MOST_STEPS_PER_SIZE = 24


class Curves:
    """A module's measured time over its modelled one is known for the sizes of step in the capture.

    Between them that ratio is interpolated, and beyond them the nearest holds.
    """

    def __init__(self, steps: Sequence[MeasuredStep], before: Modelled | None) -> None:
        self._before = before
        self.modules = list(dict.fromkeys(module for step in steps for module in step.times_us))
        alike: dict[tuple[int, ...], list[tuple[Batch, MeasuredStep]]] = defaultdict(list)
        for step in steps:
            if batch := step.batch:
                prefills, *sizes = _size(batch, step.mean_tokens)
                size = prefills, *(round(2 * log2(n)) for n in sizes)
                alike[size] += step.repeats * [(batch, step)]
        ratios: dict[tuple[str, bool], dict[float, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )
        with_gaps = {bool(s.batch.prefill.tokens) for s in steps if s.batch and not s.lacks_gap}
        for group in alike.values():
            for batch, step in group[:: len(group) // _MOST_STEPS_PER_SIZE + 1]:
                scales = self._scales(batch, before, step.mean_tokens)
                if step.lacks_gap and bool(batch.prefill.tokens) in with_gaps:
                    del scales[IDLE]
                for module, scale in scales.items():
                    place = round(2 * _place(module, *_size(batch, step.mean_tokens))) / 2
                    key = _key(module, bool(batch.prefill.tokens))
                    ratios[key][place].append(step.usual_us.get(module, 0) / scale)
        self._ratios = {
            key: (sorted(by_place), [median(by_place[place]) for place in sorted(by_place)])
            for key, by_place in ratios.items()
        }
        kept = lru_cache(BATCHES_KEPT)
        self._interpolated, self._ratio = kept(self._ratios_at), kept(self._ratio_at)

    def __call__(self, batch: Batch, after: Modelled | None, mean_tokens: float | None) -> Times:
        ratios = self._interpolated(*_size(batch, mean_tokens))
        scales = self._scales(batch, after, mean_tokens)
        return {module: scales[module] * ratio for module, ratio in ratios.items()}

    def _ratios_at(self, prefills: bool, tokens: int, sampled_tokens: int, mean: float) -> Times:
        size = prefills, tokens, sampled_tokens, mean
        ratios = ((name, self._ratio(name, prefills, _place(name, *size))) for name in self.modules)
        return {module: ratio for module, ratio in ratios if ratio is not None}

    def _ratio_at(self, module: str, prefills: bool, place: float) -> float | None:
        _, apart = key = _key(module, prefills)
        known = self._ratios.get(key) or self._ratios.get((module, not apart))
        return float(np.interp(place, *known)) if known else None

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


def _key(module: str, prefills: bool) -> tuple[str, bool]:
    """Attention, a draft model and the host work in another way when a step has prompts."""
    return module, prefills and module in ("attention", "draft", IDLE, WHOLE)


def _size(batch: Batch, mean_tokens: float | None) -> tuple[bool, int, int, float]:
    mean = rounded_mean(mean_tokens) if mean_tokens else batch.tokens
    return bool(batch.prefill.tokens), batch.tokens, batch.sampled_tokens, mean


def _place(module: str, prefills: bool, tokens: int, sampled_tokens: int, mean: float) -> float:
    if module.startswith("experts_"):
        return log2(mean)
    by_samples = module in _BY_SAMPLES and not (module == IDLE and prefills)
    return log2(sampled_tokens if by_samples else tokens)
