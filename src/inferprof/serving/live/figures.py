"""A server's figures of the moment, for any view that shows them."""

from dataclasses import dataclass, replace
from functools import reduce
from statistics import fmean

from inferprof.readers.metrics.continuity import Continuity
from inferprof.readers.metrics.period import Period, is_partial, is_slow, mean_of, sum_of
from inferprof.readers.metrics.scrape import SEVERAL_MODELS, Scrape, Series
from inferprof.serving.live.limit import DecodeLimit
from inferprof.text.durations import duration

_FULL_KV_SHARE = 0.9


@dataclass(frozen=True)
class Figures:
    """Gauges are those of the last answer; the rest are over `window_s`. None is unknown."""

    time_s: float
    """Since the epoch."""
    server: str | None = None
    model: str | None = None
    window_s: float | None = None
    running: int | None = None
    waiting: int | None = None
    kv_used_share: float | None = None
    requests_per_s: float | None = None
    input_tokens_per_s: float | None = None
    output_tokens_per_s: float | None = None
    ttft_ms: float | None = None
    ttft_p50_ms: float | None = None
    ttft_p90_ms: float | None = None
    ttft_p99_ms: float | None = None
    tpot_ms: float | None = None
    tpot_p50_ms: float | None = None
    tpot_p90_ms: float | None = None
    tpot_p99_ms: float | None = None
    prefix_hit_share: float | None = None
    preemptions: float | None = None
    accepted_share: float | None = None
    limit_tpot_ms: float | None = None
    efficiency: float | None = None
    bound: str | None = None
    restarted: bool = False
    error: str | None = None
    """Why the server gave no whole answer this time."""
    verdict: str = ""


class Monitor:
    """Turns a server's successive scrapes into figures."""

    def __init__(self, window_s: float = 0, limit: DecodeLimit | None = None) -> None:
        self._window_s = window_s
        self.limit = limit
        self._periods: list[Period] = []
        self._last: Scrape | None = None
        self._previous = Scrape()
        """As it came, whereas `_last` keeps the counters that it lacks."""
        self._absent: set[Series] = set()
        self._continuity = Continuity()
        self._context_tokens: float | None = None

    def add(self, scrape: Scrape) -> Figures:
        """The first scrape gives gauges only."""
        previous, self._previous = self._previous, scrape
        if is_partial(scrape, previous):
            error = "The answer lacks counters that the one before had."
            return Figures((scrape.time_ns or 0) / 1e9, error=error, verdict=f"{error} Trying on.")
        doubt = self._continuity.doubt(self._last, scrape) if self._last else None
        if self._last:
            self._periods.append(Period.between(self._last, scrape))
        self._last = self._periods[-1].last if self._last else scrape
        # A counter that was away for long grew over more time than the window has.
        if doubt or self._absent & scrape.counters.keys():
            self._periods.clear()
        self._absent = self._last.counters.keys() - scrape.counters.keys()
        self._trim()
        period = reduce(Period.then, self._periods) if self._periods else Period(scrape)
        figures = _figures(period)
        if self.limit:
            figures = self._against(self.limit, figures, period)
        if call_s := period.slow_call_s:
            doubt = f"An answer of /metrics took {duration(1e6 * call_s)}."
        verdict = f"Rates are not known. {doubt}" if doubt else ""
        # Without rates, a server with no request at this moment need not be idle.
        if not doubt or figures.running or figures.waiting:
            verdict = f"{_verdict(figures, scrape)} {verdict}".rstrip()
        verdict += f" {SEVERAL_MODELS}" * scrape.has_other_models
        return replace(figures, verdict=verdict)

    def _trim(self) -> None:
        """To the shortest span that fills the window and does not start from a slow answer."""
        span_s = 0.0
        for kept, period in enumerate(reversed(self._periods), 1):
            span_s += period.duration_s or 0
            if span_s > self._window_s and not is_slow(period.first_call_s, span_s):
                self._periods = self._periods[-kept:]
                return

    def _against(self, limit: DecodeLimit, figures: Figures, period: Period) -> Figures:
        # Until a request ends within the window, the lengths are those of the server's whole life.
        life = Period.between(Scrape(), period.last)
        self._context_tokens = (
            _context_tokens(period) or self._context_tokens or _context_tokens(life)
        )
        context_tokens = self._context_tokens or _context_by_totals(life)
        batches = [_batch_of_a_request(each.last) for each in self._periods]
        # Under speculation a step gives several tokens, so its limit does not bound TPOT.
        if not figures.tpot_ms or not batches or figures.accepted_share:
            return figures
        if not context_tokens or period.last.has_other_models:
            return figures
        limit_ms, bound = limit.step_ms(fmean(batches), context_tokens, period.last.kv_dtype)
        efficiency = limit_ms / figures.tpot_ms if limit_ms <= figures.tpot_ms else None
        return replace(figures, limit_tpot_ms=limit_ms, efficiency=efficiency, bound=bound)


def _batch_of_a_request(scrape: Scrape) -> float:
    """The mean over the running requests, so that idle engines do not count."""
    running = scrape.gauges.get("running", [])
    return fmean(running, running) if any(running) else 0


def _context_by_totals(life: Period) -> float | None:
    """For a server without histograms of lengths. Running requests may be in its totals."""
    requests = (life.requests or 0) + (sum_of(life.last, "running") or 0)
    tokens = (life.grew("input_tokens") or 0) + (life.grew("output_tokens") or 0) / 2
    return max(tokens / requests, 1) if tokens and requests else None


def _context_tokens(period: Period) -> float | None:
    """That of the mean request, half way through its answer."""
    if prompt := period.mean("prompt_length"):
        return prompt + (period.mean("output_length") or 0) / 2
    return None


def _figures(period: Period) -> Figures:
    last = period.last
    ttft = period.latency("ttft")
    tpot = period.tpot
    return Figures(
        time_s=(last.time_ns or 0) / 1e9,
        server=last.server,
        model=last.model,
        window_s=period.duration_s,
        running=sum_of(last, "running"),
        waiting=sum_of(last, "waiting"),
        kv_used_share=mean_of(last, "kv_used_share"),
        requests_per_s=period.rate(period.requests),
        input_tokens_per_s=period.rate(period.grew("input_tokens")),
        output_tokens_per_s=period.rate(period.grew("output_tokens")),
        ttft_ms=ttft.mean_ms,
        ttft_p50_ms=ttft.p50_ms,
        ttft_p90_ms=ttft.p90_ms,
        ttft_p99_ms=ttft.p99_ms,
        tpot_ms=tpot.mean_ms,
        tpot_p50_ms=tpot.p50_ms,
        tpot_p90_ms=tpot.p90_ms,
        tpot_p99_ms=tpot.p99_ms,
        prefix_hit_share=period.prefix_hit_share,
        preemptions=period.grew("preemptions"),
        accepted_share=period.accepted_share,
        restarted=period.restarts > 0,
    )


def _verdict(now: Figures, scrape: Scrape) -> str:
    if not (now.running or now.waiting or now.output_tokens_per_s or now.input_tokens_per_s):
        return "The server has restarted." if now.restarted else "Idle."
    if now.preemptions:
        load = f"The KV cache is too small for this load: {now.preemptions:,.0f} preempted."
    elif now.waiting and max(scrape.gauges.get("kv_used_share", [0])) >= _FULL_KV_SHARE:
        load = f"The KV cache is full, with {now.waiting:,} waiting."
    elif now.waiting:
        load = f"There is a queue: {now.waiting:,} waiting."
    else:
        load = "The queue is not reported." if now.waiting is None else "No request is waiting."
    if now.limit_tpot_ms is None:
        return load
    limit = f"{now.bound} limit of {duration(1000 * now.limit_tpot_ms)}"
    if now.efficiency is None:
        return f"{load} TPOT beats the {limit}: check --chip, --model, --tp and the types."
    return f"{load} TPOT is {1 / now.efficiency:.1f} times the {limit}."
