"""A step's time, quickly: each part of the cost model is evaluated on a grid and interpolated."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from math import log2

from inferprof.limits.model import Batch, Requests
from inferprof.simulate.constants import Constants
from inferprof.simulate.terms import EAGER, StepTerms, Term, total_us

_CONTEXT_STEPS_PER_DOUBLING = 8
_PREFILLS_KEPT = 4096


@cache
def _neighbours(size: int) -> tuple[int, int, float]:
    """The powers of two around a size, and how far it is from the lower to the upper."""
    low = 1 << (size.bit_length() - 1)
    return (low, low, 0.0) if low == size else (low, 2 * low, size / low - 1)


def _interpolated(exact: Callable[[int], float]) -> Callable[[int], float]:
    at_node = cache(exact)

    @cache
    def between(size: int) -> float:
        if not size:
            return 0.0
        low, high, share = _neighbours(size)
        return at_node(low) * (1 - share) + at_node(high) * share

    return between


class StepTimer:
    """Gives what `StepTerms` sums to, within a few percent."""

    def __init__(self, terms: StepTerms, constants: Constants, draft_tokens: int = 0) -> None:
        def summed(part: Callable[[int], Iterable[Term]]) -> Callable[[int], float]:
            return _interpolated(lambda size: total_us(part(size), constants))

        self._terms, self._constants = terms, constants
        self._verified = draft_tokens + 1
        self._eager_us = terms.kernels * constants[EAGER]
        self._by_tokens = summed(terms.by_tokens)
        self._by_mean = cache(lambda mean: summed(lambda n: terms.by_tokens(n, mean)))
        self._by_samples = summed(terms.by_samples)
        self._waiting = summed(terms.waiting)
        self._draft = summed(lambda requests: terms.draft(requests, draft_tokens))
        self._decoding_at = cache(lambda context: summed(lambda n: self._decoding(n, context)))
        self._of_decodes = cache(self._line_us)
        self._prompts = cache(self._prompts_us)
        self._of_prefill = lru_cache(_PREFILLS_KEPT)(self._prefill_us)

    def __call__(self, prefill: Requests, decodes: int, kv_tokens: float) -> float:
        """In microseconds. `kv_tokens` is the sum of the decoding requests' contexts."""
        tokens = decodes * self._verified + prefill.tokens
        body_us = self._by_tokens(tokens) + self._waiting(prefill.tokens)
        return self._step_us(body_us, prefill, decodes, kv_tokens)

    def among(self, prefill: Requests, decodes: int, kv_tokens: float, mean_tokens: int) -> float:
        """That of the slowest of the peers, whose mean batch has `mean_tokens`."""
        tokens = decodes * self._verified + prefill.tokens
        low, high, share = _neighbours(mean_tokens)
        body_us = self._by_mean(low)(tokens) * (1 - share) + self._by_mean(high)(tokens) * share
        return self._step_us(body_us, prefill, decodes, kv_tokens)

    def _step_us(self, body_us: float, prefill: Requests, decodes: int, kv_tokens: float) -> float:
        step_us = body_us + self._by_samples(decodes * self._verified + prefill.requests)
        if decodes:
            context = kv_tokens / decodes
            start_us, slope_us = self._of_decodes(int(context).bit_length(), decodes)
            step_us += start_us + slope_us * context
        if not prefill.tokens:
            return step_us
        return max(step_us + self._of_prefill(prefill), self._eager_us)

    def _line_us(self, context_digits: int, decodes: int) -> tuple[float, float]:
        """Among contexts of as many binary digits: the time at none, and for each token."""
        low = 1 << (context_digits - 1)
        short_us, long_us = self._decoding_at(low)(decodes), self._decoding_at(2 * low)(decodes)
        return 2 * short_us - long_us + self._draft(decodes), (long_us - short_us) / low

    def _prefill_us(self, prefill: Requests) -> float:
        requests, *sizes = prefill
        return self._prompts(requests, *map(_rounded, sizes))

    def _decoding(self, requests: int, context: int) -> Iterable[Term]:
        seen = requests * max(context, self._verified)
        decode = Requests.alike(requests, requests * self._verified, seen)
        return self._terms.attention(Batch(decode=decode))

    def _prompts_us(self, requests: int, tokens: float, kv_tokens: float, pairs: float) -> float:
        prefill = Requests(requests, max(round(tokens), 1), max(kv_tokens, round(tokens)), pairs)
        return total_us(self._terms.attention(Batch(prefill=prefill)), self._constants)


def _rounded(size: float) -> float:
    steps = _CONTEXT_STEPS_PER_DOUBLING
    return float(2 ** (round(log2(size) * steps) / steps))
