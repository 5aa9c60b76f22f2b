"""The figures of one run at one load."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from inferprof.serving.load.arrivals import Concurrency, Load, Rate
from inferprof.serving.load.outcome import Outcome
from inferprof.text.durations import duration
from inferprof.text.slo import Slo

LATENCIES = ("ttft", "tpot", "itl", "e2e")
STATISTICS = ("mean", "p50", "p90", "p99", "max")

# Seconds of TTFT gained per second of the run. A server 10% over its capacity gains 0.1.
_MAX_QUEUE_GROWTH = 0.1
_FEWEST_FOR_A_TREND = 8
_LATE_NS = 50_000_000
_NOTABLE_CACHED_SHARE = 0.25
_NOTABLE_TPOT_BIAS = 0.05


@dataclass(frozen=True)
class Goal:
    """A load is acceptable if at least `attainment` of its requests meet `slo`."""

    slo: Slo
    attainment: float

    def met_by(self, outcome: Outcome) -> bool | None:
        """None if it misses no bound, but one of its latencies is not known."""
        if outcome.failure:
            return False
        latencies = {name: getattr(outcome, name) for name in self.slo.bounds_ms}
        if outcome.output_tokens == 1:  # One token has no TPOT to miss.
            latencies.pop("tpot_ms", None)
        if any((latency or 0) > self.slo.bounds_ms[name] for name, latency in latencies.items()):
            return False
        return None if None in latencies.values() else True


@dataclass(frozen=True)
class Measurement:
    load: Load
    outcomes: Sequence[Outcome]
    goal: Goal | None = None

    @cached_property
    def successes(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.failure]

    @cached_property
    def failures(self) -> Counter[str]:
        return Counter(outcome.failure for outcome in self.outcomes if outcome.failure)

    @cached_property
    def duration_s(self) -> float:
        start_ns = min(outcome.sent_ns for outcome in self.outcomes)
        return (max(outcome.end_ns for outcome in self.outcomes) - start_ns) / 1e9

    @cached_property
    def queue_grows(self) -> bool:
        """Whether later arrivals waited ever longer, so that a longer run would look worse."""
        timed = [outcome for outcome in self.successes if outcome.text_ns]
        if not isinstance(self.load, Rate) or len(timed) < _FEWEST_FOR_A_TREND:
            return False
        sent_ns = np.array([outcome.sent_ns - timed[0].sent_ns for outcome in timed])
        waits_ns = [outcome.text_ns[0] - outcome.sent_ns for outcome in timed]
        return bool(np.polyfit(sent_ns, waits_ns, 1)[0] > _MAX_QUEUE_GROWTH)

    @cached_property
    def repeats(self) -> int:
        """Prompts sent before, unless the server says that it had none of them cached."""
        repeated = [outcome for outcome in self.successes if outcome.repeated]
        return 0 if all(outcome.cached_tokens == 0 for outcome in repeated) else len(repeated)

    @property
    def within_slo(self) -> int:
        return self._verdicts[True]

    @cached_property
    def _verdicts(self) -> Counter[bool | None]:
        return Counter(map(self.goal.met_by, self.outcomes) if self.goal else ())

    @property
    def is_judged(self) -> bool:
        """Not without a goal, nor if only unknown latencies keep the requests from meeting it."""
        return self.goal is not None and not (self._verdicts[None] and not self._verdicts[True])

    @property
    def meets_goal(self) -> bool:
        share = self.within_slo / len(self.outcomes)
        return self.goal is not None and share >= self.goal.attainment and not self.queue_grows

    def row(self) -> dict[str, Any]:
        output_tokens = _total(outcome.output_tokens for outcome in self.successes)
        return {
            "concurrency": self.load.clients if isinstance(self.load, Concurrency) else None,
            "rate": self.load.per_s if isinstance(self.load, Rate) else None,
            "requests": len(self.outcomes),
            "succeeded": len(self.successes),
            "failed": self.failures.total(),
            "failures": dict(self.failures.most_common()),
            "duration_s": self.duration_s,
            "requests_per_s": len(self.successes) / self.duration_s,
            "input_tokens": _total(outcome.input_tokens for outcome in self.successes),
            "output_tokens": output_tokens,
            "cached_tokens": _total(outcome.cached_tokens for outcome in self.successes),
            "hidden_tokens": _total(
                None if each.may_hide_tokens else each.hidden_tokens for each in self.successes
            ),
            "output_tokens_per_s": output_tokens and output_tokens / self.duration_s,
            **{
                f"{latency}_{statistic}_ms": value
                for latency in LATENCIES
                for statistic, value in _statistics(self._latencies_ms(latency)).items()
            },
            "slo_share": self.within_slo / len(self.outcomes) if self.is_judged else None,
            "goodput_per_s": self.within_slo / self.duration_s if self.is_judged else None,
            "meets_slo": self.meets_goal if self.is_judged else None,
        }

    def warnings(
        self, input_tokens: int | None, output_tokens: int | None, *, shares_prefixes: bool = False
    ) -> Iterator[str]:
        """Reasons to read the figures with care, given the lengths asked for, if any were."""
        for cause, count in self.failures.most_common():
            detail = next(each.detail for each in self.outcomes if each.failure == cause)
            yield f"{count} of {len(self.outcomes)} failed with {cause}: {' '.join(detail.split())}"
        if any(outcome.output_tokens is None for outcome in self.successes):
            yield "the server sent no usage, so token counts and TPOT are unknown."
        if count := sum(bool(outcome.hidden_tokens) for outcome in self.successes):
            yield (
                f"{count} answers began with hidden tokens, such as reasoning. TTFT is the wait "
                "for the first visible token, and TPOT is that of the visible ones."
            )
        if count := sum(outcome.may_hide_tokens for outcome in self.successes):
            yield (
                f"TPOT is unknown for {count} answers that count more tokens than they show: the "
                "server may hide reasoning, or put several tokens in a chunk. ITL is not affected."
            )
        yield from self._tpot_bias()
        if count := sum(outcome.resent for outcome in self.outcomes):
            yield f"{count} were sent again, as the server had closed their idle connection."
        for name, asked in (("input_tokens", input_tokens), ("output_tokens", output_tokens)):
            counts = {getattr(each, name) for each in self.successes} - {None}
            if asked and counts - {asked}:
                yield f"{name} were {min(counts)} to {max(counts)}, not the {asked} asked for."
        cached = sum(outcome.cached_tokens or 0 for outcome in self.successes)
        total = _total(outcome.input_tokens for outcome in self.successes)
        if total and cached / total > _NOTABLE_CACHED_SHARE and not shares_prefixes:
            yield f"{cached / total:.0%} of the prompt tokens came from the server's prefix cache."
        if self.repeats:
            yield (
                f"{self.repeats} of {len(self.outcomes)} prompts had been sent before, so a prefix "
                "cache may flatter the figures. Turn it off, or give --prompts a line for every "
                "request of the run."
            )
        if (late_ns := max(outcome.late_ns for outcome in self.outcomes)) > _LATE_NS:
            yield f"this client was overloaded and sent up to {duration(late_ns / 1000)} late."
        if self.queue_grows:
            yield "TTFT grew throughout the run: the server does not keep up with this rate."

    def _tpot_bias(self) -> Iterator[str]:
        tpots_ms, later_ms = self._latencies_ms("tpot"), self._latencies_ms("later_tpot")
        if sum(tpots_ms) < (1 - _NOTABLE_TPOT_BIAS) * sum(later_ms):
            yield (
                f"TPOT is about {1 - sum(tpots_ms) / sum(later_ms):.0%} too low, as first chunks "
                f"held several tokens. The later tokens took {duration(1000 * fmean(later_ms))} "
                "each. Have the server stream single tokens, or ask for longer answers."
            )

    def _latencies_ms(self, latency: str) -> Sequence[float]:
        if latency == "itl":
            gaps_ns = [np.diff(each.text_ns) for each in self.successes if each.sequences == 1]
            return list(np.concatenate([[], *gaps_ns]) / 1e6)
        values = (getattr(outcome, f"{latency}_ms") for outcome in self.successes)
        return [value for value in values if value is not None]


def _statistics(values: Sequence[float]) -> dict[str, float | None]:
    if not values:
        return dict.fromkeys(STATISTICS)
    figures = (np.mean(values), *np.percentile(values, [50, 90, 99, 100]))
    return dict(zip(STATISTICS, map(float, figures), strict=True))


def _total(counts: Iterable[int | None]) -> int | None:
    """None if any count is unknown: a partial sum would pass for a low throughput."""
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
