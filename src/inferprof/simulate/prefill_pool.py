"""A separate pool that reads the prompts."""

import random
from functools import cache, partial
from heapq import heapreplace
from math import ceil
from operator import add

from inferprof.limits.collectives import USUAL_NETWORK_GB_PER_S
from inferprof.limits.model import Requests
from inferprof.simulate.case import MAX_CLIENTS, Case
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.scheduler import Flight, Timer

_MOST_OTHERS = 512
"""For each simulated prompt. Where there are more, the groups are held for longer instead."""
_MOST_TIMED_CHUNKS = 64


class PrefillPool:
    """One queue, first come first served, whose whole load is a `multiple` of what `read` is given.

    A free group takes as many waiting prompts as a step holds, and they all end with that step.
    A longer prompt holds its group for several steps.
    Only the groups that this part of the load needs are simulated, rounded up.
    """

    def __init__(
        self, replica: Replica, decoder: Replica, case: Case, catalogue: Catalogue, multiple: float
    ) -> None:
        self._budget = case.max_step_tokens or catalogue.framework(case).max_step_tokens
        self._step_us = cache(partial(reading_us, catalogue.timer(replica, case), self._budget))
        gb_per_s = replica.chip.network_gb_per_s or USUAL_NETWORK_GB_PER_S
        # Each device of either pool has one link, so the one with most of the cache sets the time.
        ends = (*replica.stages, *decoder.stages)
        self._sending_us = cache(lambda n: max(end.kv_bytes(n) for end in ends) / gb_per_s / 1e3)
        groups = replica.layout.dp * replica.layout.pp * (case.prefill_replicas or 1)
        self._groups = groups
        self._free_us = [0.0] * min(ceil(groups / multiple), MAX_CLIENTS)
        """A heap. The newest step is on its first group, and is not yet counted in it."""
        others = max(multiple * len(self._free_us) / groups - 1, 0)
        self._others = min(others, _MOST_OTHERS)
        """The prompts of decode groups that are not simulated, for each one that is read."""
        self._slowdown = (others + 1) / (self._others + 1)
        self._random, self._next_other_us, self._others_due = random.Random(1), 0.0, 0.0
        self._others_per_us = self._others * (case.rate or 0) / multiple / 1e6
        self._start_us, self._prompts = 0.0, Requests()
        self._flights: list[Flight] = []

    def capacity_per_s(self, case: Case) -> float:
        """The prompts of the case's load that the whole pool reads, if every step is full."""
        length = case.input_len or 1
        new = max(length - int(case.prefix_hit * length), 1)
        together = max(self._budget // new, 1)
        full = Requests.alike(together, together * new, together * length)
        return 1e6 * self._groups * together / self._step_us(full)

    def read(self, flight: Flight) -> Flight:
        """Give them in the order of arrival. `ready_us` grows if later ones join the same step."""
        new = max(flight.input_tokens - flight.cached_tokens, 1)
        prompt = Requests.alike(1, new, flight.input_tokens)
        if self._others_per_us:
            while self._next_other_us <= flight.arrival_us:
                self._take(self._next_other_us, prompt)
                self._next_other_us += self._random.expovariate(self._others_per_us)
        else:
            # Other groups' clients keep time with these.
            self._others_due += self._others
            while self._others_due >= 1:
                self._take(flight.arrival_us, prompt)
                self._others_due -= 1
        self._take(flight.arrival_us, prompt, flight)
        flight.prefilled = True
        return flight

    def _take(self, arrival_us: float, prompt: Requests, *own: Flight) -> None:
        if arrival_us >= self._start_us or self._prompts.tokens + prompt.tokens > self._budget:
            if self._prompts.tokens:
                held_us = self._step_us(self._prompts) * self._slowdown
                heapreplace(self._free_us, self._start_us + held_us)
            self._start_us = max(arrival_us, self._free_us[0])
            self._prompts, self._flights = prompt, []
        else:
            self._prompts = Requests(*map(add, self._prompts, prompt))
        self._flights += own
        end_us = self._start_us + self._step_us(self._prompts)
        for each in self._flights:
            each.ready_us = end_us + self._sending_us(each.input_tokens)


def reading_us(timer: Timer, budget: int, prompts: Requests) -> float:
    """Only a prompt on its own can be over the budget."""
    if prompts.tokens <= budget:
        return timer(prompts, 0, 0)
    chunks, rest = divmod(prompts.tokens, budget)
    cached = prompts.kv_tokens - prompts.tokens
    spent_us = timer(Requests.alike(1, rest, prompts.kv_tokens), 0, 0) if rest else 0.0
    # Of very many chunks, neighbours are costed as one at their mean context.
    stride = ceil(chunks / _MOST_TIMED_CHUNKS)
    for first in range(0, chunks, stride):
        alike = min(stride, chunks - first)
        context = cached + budget * (first + (alike + 1) / 2)
        spent_us += alike * timer(Requests.alike(1, budget, context), 0, 0)
    return spent_us
