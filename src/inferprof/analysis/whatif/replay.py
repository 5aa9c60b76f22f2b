"""A capture's requests, served again by the simulated scheduler."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, cycle, takewhile
from statistics import fmean, median
from typing import NamedTuple

from inferprof.analysis.whatif.changes import Changes
from inferprof.errors import InputError
from inferprof.simulate.loads import MAX_STEPS
from inferprof.simulate.scheduler import Flight, Scheduler
from inferprof.views import Views

MOST_REQUESTS = 1000
_PROMPT_CLIENT_SHARE = 0.05
"""Of a request's time: a client that sends its next within this is in a closed loop."""
_SAME_STEP_SHARE = 0.02
"""Of a TTFT: first tokens as near as this came from one step."""


class Served(NamedTuple):
    start_ms: float
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    ttft_ms: float
    e2e_ms: float


class Outcome(NamedTuple):
    ttft_ms: float
    tpot_ms: float | None
    tokens_per_s: float


def served_requests(views: Views) -> list[Served]:
    """The first of those that are recorded whole."""
    query = f"""SELECT start_ms, input_tokens, output_tokens, coalesce(cached_tokens, 0),
            ttft_ms, e2e_ms
        FROM request_latencies
        WHERE outcome = 'complete' AND input_tokens > 0 AND output_tokens > 0
            AND start_ms + ttft_ms + e2e_ms NOT NULL AND e2e_ms > 0
        ORDER BY start_ms, id LIMIT {MOST_REQUESTS}"""
    return [Served(*row) for row in views.table(query).rows()]


def outcome(requests: Sequence[Served]) -> Outcome:
    tpots = [
        (r.e2e_ms - r.ttft_ms) / (r.output_tokens - 1) for r in requests if r.output_tokens > 1
    ]
    span_ms = max(r.start_ms + r.e2e_ms for r in requests) - min(r.start_ms for r in requests)
    return Outcome(
        fmean(each.ttft_ms for each in requests),
        fmean(tpots) if tpots else None,
        1e3 * sum(each.output_tokens for each in requests) / span_ms,
    )


def most_in_flight(requests: Sequence[Served]) -> int:
    return _most_at_once([(r.start_ms, r.start_ms + r.e2e_ms) for r in requests])


def most_decoding(requests: Sequence[Served]) -> int:
    return _most_at_once([(r.start_ms + r.ttft_ms, r.start_ms + r.e2e_ms) for r in requests])


def _most_at_once(periods: Sequence[tuple[float, float]]) -> int:
    events = [(start, 1) for start, _ in periods] + [(end, -1) for _, end in periods]
    return max(accumulate(change for _, change in sorted(events)))


def _clients(requests: Sequence[Served]) -> int | None:
    """How many there were, if each sent a request as soon as its last had ended."""
    most = most_in_flight(requests)
    ends_ms = sorted(each.start_ms + each.e2e_ms for each in requests)
    gaps_ms = sorted(
        r.start_ms - end_ms for r, end_ms in zip(requests[most:], ends_ms, strict=False)
    )
    soon_ms = _PROMPT_CLIENT_SHARE * median(each.e2e_ms for each in requests)
    return most if gaps_ms and gaps_ms[len(gaps_ms) * 4 // 5] <= soon_ms else None


def _starts_us(requests: Sequence[Served]) -> list[float]:
    """Those that shared the first one's step come with it, or else it would get a step alone."""
    first = requests[0]
    token_ms, near_ms = first.start_ms + first.ttft_ms, _SAME_STEP_SHARE * first.ttft_ms
    together = list(
        takewhile(lambda r: abs(r.start_ms + r.ttft_ms - token_ms) <= near_ms, requests)
    )
    later = (1e3 * (each.start_ms - first.start_ms) for each in requests[len(together) :])
    return [*[0.0] * len(together), *later]


def replay(
    requests: Sequence[Served], groups: Sequence[Scheduler], changes: Changes, step_tokens: int
) -> Outcome:
    """The groups take turns at new clients, or else at requests."""
    recorded = _clients(requests)
    clients = changes.concurrency or (None if changes.rate else recorded)
    # Each client sends as many requests as one of the capture's did.
    count = len(requests)
    if changes.concurrency:
        count = round(count * changes.concurrency / most_in_flight(requests))
    flights = [_flight(each, changes) for each, _ in zip(cycle(requests), range(count))]
    if sum(f.input_tokens / step_tokens + 1 for f in flights) > MAX_STEPS / 100:
        raise InputError("This load takes too many steps to replay. Use `inferprof predict`.")
    starts_us = _starts_us(requests)
    if changes.rate:
        span_us = 1e6 * (count - 1) / changes.rate
        even = recorded or not starts_us[-1] or most_in_flight(requests) == count
        places = list(map(float, range(count))) if even else starts_us
        starts_us = [span_us * place / (places[-1] or 1) for place in places]
    for flight, start_us in zip(flights, cycle([0.0] if clients else starts_us)):
        flight.arrival_us = flight.ready_us = start_us
    senders, dealt = clients or count, defaultdict(list)
    for place, flight in enumerate(flights):
        dealt[place % senders % len(groups)].append(flight)
    for group, own in dealt.items():
        _serve(groups[group], own, len(range(group, senders, len(groups))))
    return outcome([_served(each) for scheduler in groups for each in scheduler.finished])


def _serve(scheduler: Scheduler, flights: Sequence[Flight], first: int) -> None:
    """Each of the others is sent when a request ends."""
    later = iter(flights[first:])

    def follow(ended: Flight) -> Flight | None:
        if flight := next(later, None):
            flight.arrival_us = flight.ready_us = ended.end_us
        return flight

    scheduler.serve(flights[:first], follow)


def _flight(request: Served, changes: Changes) -> Flight:
    prompt = changes.input_len or changes.context or request.input_tokens
    cached = request.cached_tokens * prompt // request.input_tokens
    return Flight(0, prompt, changes.output_len or request.output_tokens, cached)


def _served(flight: Flight) -> Served:
    ttft_ms, e2e_ms = (
        (at - flight.arrival_us) / 1e3 for at in (flight.first_token_us, flight.end_us)
    )
    lengths = (flight.input_tokens, flight.output_tokens, flight.cached_tokens)
    return Served(flight.arrival_us / 1e3, *lengths, ttft_ms, e2e_ms)
