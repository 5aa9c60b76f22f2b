"""A separate pool that reads the prompts."""

import random
from functools import cache
from heapq import heapreplace
from math import ceil
from operator import add

from inferprof.limits.collectives import USUAL_NETWORK_GB_PER_S
from inferprof.limits.model import Requests
from inferprof.simulate.case import MAX_CLIENTS, Case
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.scheduler import Flight

_MOST_OTHERS = 512
"""For each simulated prompt. Where there are more, the groups are held for longer instead."""


class PrefillPool:
    """One queue, first come first served, whose whole load is a `multiple` of what `read` is given.

    A free group takes as many waiting prompts as a step holds, and they all end with that step.
    Only the groups that this part of the load needs are simulated, rounded up.
    """

    def __init__(self, replica: Replica, case: Case, catalogue: Catalogue, multiple: float) -> None:
        timer = catalogue.timer(replica, case)
        self._step_us = cache(lambda prompts: timer(prompts, 0, 0))
        gb_per_s = replica.chip.network_gb_per_s or USUAL_NETWORK_GB_PER_S
        self._sending_us = cache(lambda prompt: replica.kv_bytes(prompt) / gb_per_s / 1e3)
        self._budget = case.max_step_tokens or catalogue.framework(case).max_step_tokens
        groups = replica.layout.dp * replica.layout.pp * (case.prefill_replicas or 1)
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
