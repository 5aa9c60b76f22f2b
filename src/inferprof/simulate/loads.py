"""Serves a load on the groups that share it: a closed loop, random arrivals or recorded ones."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import accumulate, count
from math import ceil
from statistics import fmean

from inferprof.errors import InputError
from inferprof.simulate.case import Arrival, Case
from inferprof.simulate.lockstep import LockstepScheduler, Prompt, random_prompts
from inferprof.simulate.prefill_pool import PrefillPool
from inferprof.simulate.scheduler import Flight, Policy, Scheduler
from inferprof.simulate.timer import StepTimer
from inferprof.simulate.together import serve_together

TURNS = 10
"""The requests that each client of a closed loop sends. All clients start together."""
OUTPUT_SPREAD = 0.1
"""Answers are up to this share longer or shorter than `output_len`, as real ones differ."""
MAX_STEPS = 2_000_000
_CHUNKS_TO_A_STEP = 8
"""So many chunks of the peers' prompts count as one simulated step, as they often share one."""
_FEWEST_TURNS, _ENOUGH_REQUESTS = 3, 120
_ENOUGH_CLIENTS = 256
"""Of groups that are simulated beside each other."""
RANDOM_ARRIVALS, _MOST_RANDOM_ARRIVALS = 600, 4000
_NEAR_CAPACITY_ARRIVALS = 8000
_MOST_EXTRA_WORK = 100_000
"""Steps, or prompts of other groups, for which a load near the capacity is made longer."""
_SETTLING_ARRIVALS = 20
"""Over the square of the spare share of the capacity, with which a queue's swings lengthen."""
_LIFETIMES = 12
"""Random arrivals go on for so many times as long as a request, or the ramps would flatter them."""
_USUAL_TPOT_S = 0.025
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def batches_in_flight(most: float, places: int) -> tuple[int, int]:
    """How many batches share a pipeline's places, if there may be `most`, and each one's places."""
    each = ceil(places / max(int(most), 1))
    return ceil(places / each), each


@dataclass
class ServedGroup:
    """What one group did, which stands for `groups` that have the same share of the load."""

    scheduler: Scheduler
    groups: int
    clients: int = 0
    turns: int = 1

    def weight(self, flight: Flight) -> float:
        """The turns between a closed loop's first and last stand for all that are not simulated."""
        middle = 0 < flight.turn < self.turns - 1
        return (TURNS - 2) / (self.turns - 2) if middle else 1.0


@dataclass
class Dispatcher:
    case: Case
    policy: Policy
    timer: StepTimer
    groups: int
    """That have requests."""
    peers: int
    """How many groups a prompt stalls, its own included."""
    prefill_pool: Callable[[float], PrefillPool] | None
    """A new one, whose whole load is so many times the simulated one."""

    def serve(self, arrivals: Sequence[Arrival], capacity_per_s: float) -> list[ServedGroup]:
        if arrivals:
            return self._as_recorded(self._flights(arrivals, multiple=1))
        if not self.case.concurrency:
            return [self._at_random(capacity_per_s)]
        fewest, fuller = divmod(self.case.concurrency, self.groups)
        kinds = ((fuller, fewest + 1), (self.groups - fuller, fewest))
        shares = [(groups, clients) for groups, clients in kinds if groups]
        if not self.prefill_pool:
            return [served for share in shares for served in self._closed_loop([share])]
        # The groups' prompts meet in the pool, so one group cannot stand for all.
        part = min(_ENOUGH_CLIENTS / self.case.concurrency, 1)
        return self._closed_loop([each for share in shares for each in _split(*share, part)])

    def _as_recorded(self, flights: Sequence[Flight]) -> list[ServedGroup]:
        """They are dealt in turn, first to the sets of peers and then to each set's groups."""
        dealt = [flights[at :: self.groups] for at in range(self.groups)]
        if self.peers == 1:
            return [self._open_loop(own, 1, ()) for own in dealt]
        sets = ceil(self.groups / self.peers)
        served = [
            serve_together(self.policy, self.timer, self.peers, dealt[at::sets])
            for at in range(sets)
        ]
        return [ServedGroup(served[at % sets][at // sets], 1) for at in range(self.groups)]

    def _closed_loop(self, shares: Sequence[tuple[int, int]]) -> list[ServedGroup]:
        """Side by side. Each share is how many groups one stands for, and its clients."""
        case, counts = self.case, [clients for _, clients in shares]
        pool = self.prefill_pool and self.prefill_pool((case.concurrency or 0) / sum(counts))
        turns = min(max(_ENOUGH_REQUESTS // max(counts), _FEWEST_TURNS), TURNS)
        prompt = 0 if pool else case.input_len or 0  # The pool's steps are not simulated.
        check_size(sum(counts) * turns, prompt, case.output_len or 0, self.policy)
        numbers = count()

        def sent(turn: int, now_us: float) -> Flight:
            flight = Flight(now_us, *lengths(case, next(numbers)), turn=turn, ready_us=now_us)
            return pool.read(flight) if pool else flight

        def follow(ended: Flight) -> Flight | None:
            return sent(ended.turn + 1, ended.end_us) if ended.turn + 1 < turns else None

        first: list[list[Flight]] = [[] for _ in shares]
        for place in range(max(counts)):
            for own, clients in zip(first, counts, strict=True):
                if place < clients:
                    own.append(sent(0, 0))
        served = [ServedGroup(Scheduler(self.policy, self.timer), *each, turns) for each in shares]
        clocks = (s.scheduler.serving(own, follow) for s, own in zip(served, first, strict=True))
        deque(merge(*clocks), maxlen=0)  # always goes on with the group that is furthest behind
        return served

    def _at_random(self, capacity_per_s: float) -> ServedGroup:
        """A request's time is first guessed. If it turns out much longer, the load is served again.

        That is spared where the cache is already too small, which a longer load does not change.
        """
        assert self.case.rate and self.case.output_len
        rate = self.case.rate / self.groups
        settling = self._settling_arrivals(self.case.rate / capacity_per_s)
        steps = _steps(self.case.input_len or 0, self.case.output_len, self.policy, self.peers)
        most = min(_MOST_RANDOM_ARRIVALS, max(MAX_STEPS / steps, RANDOM_ARRIVALS))
        apart_us = 1e6 * self.groups / min(self.case.rate, capacity_per_s)
        prompt, _, cached = lengths(self.case, 0)

        def enough(request_s: float) -> int:
            wanted = max(_LIFETIMES * request_s * rate, RANDOM_ARRIVALS)
            return int(max(min(wanted, most), settling))

        def served(number: int) -> ServedGroup:
            flights = self._flights(_random_arrivals(self.case, rate, number), multiple=self.groups)
            others = random_prompts(self.peers - 1, apart_us, cached, prompt)
            return self._open_loop(flights, self.groups, others)

        first = served(number := enough(_USUAL_TPOT_S * self.case.output_len))
        more = enough(fmean(f.end_us - f.arrival_us for f in first.scheduler.finished) / 1e6)
        return served(more) if more > 1.5 * number and not first.scheduler.short_of_kv else first

    def _settling_arrivals(self, busy_share: float) -> float:
        """How many a queue needs to settle, as far as their steps and a pool's prompts allow."""
        wanted = _SETTLING_ARRIVALS / max(1 - busy_share, 1e-3) ** 2
        steps = _steps(self.case.input_len or 0, self.case.output_len or 0, self.policy, self.peers)
        pooled = self.groups if self.prefill_pool else self.peers
        return min(wanted, _NEAR_CAPACITY_ARRIVALS, _MOST_EXTRA_WORK / max(steps, pooled))

    def _flights(self, arrivals: Sequence[Arrival], multiple: int) -> list[Flight]:
        """As they come out of the prefill pool, if there is one."""
        hit = self.case.prefix_hit
        _, prompts, answers, _ = map(fmean, zip(*arrivals, strict=True))
        check_size(len(arrivals), prompts, answers, self.policy)
        flights = [
            Flight(1e3 * ms, prompt, answer, max(cached, int(hit * prompt)), ready_us=1e3 * ms)
            for ms, prompt, answer, cached in arrivals
        ]
        return [*map(self.prefill_pool(multiple).read, flights)] if self.prefill_pool else flights

    def _open_loop(
        self, flights: Sequence[Flight], groups: int, others: Iterable[Prompt]
    ) -> ServedGroup:
        scheduler = Scheduler(self.policy, self.timer)
        if self.peers > 1:
            scheduler = LockstepScheduler(self.policy, self.timer, self.peers, others)
        scheduler.serve(flights)
        return ServedGroup(scheduler, groups)


def _steps(prompt: float, answer: float, policy: Policy, peers: int) -> float:
    """That are simulated for one request, and for one of each peer."""
    return prompt / policy.max_step_tokens * max(peers / _CHUNKS_TO_A_STEP, 1) + answer / 1024


def check_size(requests: int, prompt: float, answer: float, policy: Policy, peers: int = 1) -> None:
    if requests * _steps(prompt, answer, policy, peers) > MAX_STEPS:
        raise InputError(
            f"This load takes over {MAX_STEPS:,} simulated steps. "
            "Use fewer or shorter requests, or a larger --max-step-tokens."
        )


def _split(groups: int, clients: int, part: float) -> list[tuple[int, int]]:
    """A part of the groups, each with how many it stands for."""
    simulated = ceil(part * groups)
    return [(len(range(at, groups, simulated)), clients) for at in range(simulated)]


def lengths(case: Case, number: int) -> tuple[int, int, int]:
    """In, out and cached. Answers follow an even sequence, so that a few cover their range."""
    assert case.input_len and case.output_len
    spread = OUTPUT_SPREAD * (2 * ((0.5 + number * _GOLDEN_RATIO) % 1) - 1)
    output_tokens = max(round(case.output_len * (1 + spread)), 1)
    return case.input_len, output_tokens, int(case.prefix_hit * case.input_len)


def _random_arrivals(case: Case, rate: float, number: int) -> list[Arrival]:
    generator = random.Random(0)
    gaps = [generator.expovariate(1) for _ in range(number)]
    scale_ms = 1e3 * number / rate / sum(gaps)
    starts_ms = (start * scale_ms for start in accumulate(gaps))
    return [Arrival(start_ms, *lengths(case, at)) for at, start_ms in enumerate(starts_ms)]
