"""What a server did from one scrape to another."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from inferprof.readers.metrics.scrape import Scrape

_MOST_CALL_SHARE = 0.1
_PROMPT_CALL_S = 0.1


class Latency(NamedTuple):
    """The mean is exact. A percentile is only known to lie within its histogram's bucket."""

    samples: int = 0
    mean_ms: float | None = None
    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None


@dataclass
class Period:
    last: Scrape
    duration_s: float | None = None
    restarts: int = 0
    growth: dict[tuple[str, float | None], float] = field(default_factory=dict)
    """By quantity and bucket, summed over the engines."""
    first_call_s: float = 0
    """How long the answer that it starts from took."""

    @classmethod
    def between(cls, before: Scrape, after: Scrape) -> "Period":
        """An engine that restarted counts from zero: what it did just before that is not known."""
        restarted, new_process = restarted_engines(before, after), is_new_process(before, after)
        period = cls(
            after, restarts=int(new_process or bool(restarted)), first_call_s=before.call_s
        )
        if not new_process:  # A series that one answer lacks does not begin anew in the next.
            # One that names no engine is the whole server's, and begins anew with any engine.
            kept = {
                series: value
                for series, value in before.counters.items()
                if not restarted or (any(series.engine) and series.engine not in restarted)
            }
            started_s = after.started_s or (None if restarted else before.started_s)
            period.last = replace(after, counters=kept | after.counters, started_s=started_s)
        if before.time_ns is not None and after.time_ns is not None:
            period.duration_s = (after.time_ns - before.time_ns) / 1e9
        for series, value in after.counters.items():
            if not new_process and series.engine not in restarted:
                value -= before.counters.get(series, 0)
            key = (series.quantity, series.bound)
            period.growth[key] = period.growth.get(key, 0) + value
        return period

    def then(self, later: "Period") -> "Period":
        duration_s = None
        if self.duration_s is not None and later.duration_s is not None:
            duration_s = self.duration_s + later.duration_s
        keys = self.growth.keys() | later.growth.keys()
        growth = {key: self.growth.get(key, 0) + later.growth.get(key, 0) for key in keys}
        restarts = self.restarts + later.restarts
        return Period(later.last, duration_s, restarts, growth, self.first_call_s)

    @property
    def slow_call_s(self) -> float | None:
        """How long the answer at one end took, if that leaves the duration in doubt."""
        call_s = max(self.first_call_s, self.last.call_s)
        return call_s if self.duration_s and is_slow(call_s, self.duration_s) else None

    def grew(self, quantity: str) -> float | None:
        return self.growth.get((quantity, None))

    def rate(self, amount: float | None) -> float | None:
        if amount is None or not self.duration_s or self.slow_call_s:
            return None
        return amount / self.duration_s

    def ratio(self, part: str, whole: str) -> float | None:
        above, below = self.grew(part), self.grew(whole)
        return above / below if above is not None and below else None

    def mean(self, histogram: str) -> float | None:
        return self.ratio(f"{histogram}_sum", f"{histogram}_count")

    @property
    def requests(self) -> float | None:
        """Those that ended."""
        counted = self.grew("requests")
        return self.grew("e2e_count") if counted is None else counted

    @property
    def prefix_hit_share(self) -> float | None:
        if self.grew("prefix_hits") is None:
            return mean_of(self.last, "prefix_hit_share")
        return self.ratio("prefix_hits", "prefix_queries")

    @property
    def accepted_share(self) -> float | None:
        """SGLang's gauge is 0 without speculation."""
        if self.grew("drafted_tokens") is None:
            return mean_of(self.last, "accepted_share") or None
        return self.ratio("accepted_tokens", "drafted_tokens")

    @property
    def tpot(self) -> Latency:
        if (mean_s := self.ratio("decode_s", "output_tokens")) is not None:
            return Latency(round(self.grew("output_tokens") or 0), 1000 * mean_s)
        accepted, gaps = self.grew("accepted_tokens"), self.latency("tpot")
        if not accepted or gaps.mean_ms is None:
            return gaps
        # vLLM times the gaps between steps, and under speculation a step gives several tokens.
        mean_ms = gaps.mean_ms * gaps.samples / (gaps.samples + accepted)
        return self.latency("request_tpot")._replace(samples=gaps.samples, mean_ms=mean_ms)

    def latency(self, histogram: str) -> Latency:
        if (mean_s := self.mean(histogram)) is None:
            return Latency()
        buckets = sorted(
            (bound, count)
            for (quantity, bound), count in self.growth.items()
            if quantity == f"{histogram}_bucket" and bound is not None
        )
        count = round(self.grew(f"{histogram}_count") or 0)
        percentiles = (_percentile_ms(buckets, count, mean_s, share) for share in (0.5, 0.9, 0.99))
        return Latency(count, 1000 * mean_s, *percentiles)


def is_slow(call_s: float, duration_s: float) -> bool:
    """Whether an answer that took so long is no end for a rate over that duration."""
    return call_s > max(_PROMPT_CALL_S, _MOST_CALL_SHARE * duration_s)


def restarted_engines(before: Scrape, after: Scrape) -> set[tuple[str | None, ...]]:
    return {
        series.engine
        for series, value in after.counters.items()
        if value < before.counters.get(series, 0)
    }


def is_new_process(before: Scrape, after: Scrape) -> bool:
    starts = {before.started_s, after.started_s}
    return None not in starts and len(starts) > 1


def is_partial(scrape: Scrape, whole: Scrape) -> bool:
    """Whether it lacks counters that another answer has, with no restart to explain it."""
    lacking = whole.counters.keys() - scrape.counters.keys()
    return bool(lacking and lacking & Period.between(whole, scrape).last.counters.keys())


def _percentile_ms(
    buckets: Iterable[tuple[float, float]], total: int, mean_s: float, share: float
) -> float | None:
    """Linear within a bucket, as Prometheus has it. Beyond the last bound it is not known."""
    # A bucket may be far wider than its values: the slowest cannot add up to more than the sum.
    most_s = mean_s * min(1 / (1 - share), total)
    place, low_s, below = total * share, 0.0, 0.0
    for high_s, count in buckets:
        if count >= place > below and math.isfinite(high_s):
            linear_s = low_s + (high_s - low_s) * (place - below) / (count - below)
            return 1000 * max(min(linear_s, most_s), low_s)
        low_s, below = high_s, count
    return None


def sum_of(scrape: Scrape, gauge: str) -> int | None:
    return round(sum(scrape.gauges[gauge])) if gauge in scrape.gauges else None


def mean_of(scrape: Scrape, gauge: str) -> float | None:
    return fmean(scrape.gauges[gauge]) if gauge in scrape.gauges else None
