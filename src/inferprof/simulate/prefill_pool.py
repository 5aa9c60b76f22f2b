"""A separate pool that reads the prompts."""

import random
from functools import cache
from math import inf

from inferprof.limits.collectives import USUAL_NETWORK_GB_PER_S
from inferprof.limits.model import Requests
from inferprof.simulate.case import Case
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.scheduler import Flight

_MOST_OTHERS = 512
"""For each simulated prompt. Where there are more, each one stands for several."""


class PrefillPool:
    """One group of a prefill pool: a queue, first come first served.

    The pool's whole load is `times` that of the prompts that are given to `read`.
    """

    def __init__(self, replica: Replica, case: Case, catalogue: Catalogue, times: float) -> None:
        framework = catalogue.framework(case)
        self.replica = replica
        self._timer = catalogue.timer(replica, case)
        self._budget = case.max_step_tokens or framework.max_step_tokens
        groups = replica.layout.dp * replica.layout.pp * (case.prefill_replicas or 1)
        self._crowding, self._free_us = times / groups, 0.0
        self._times_us = cache(self._latency_and_share_us)
        self._others = max(self._crowding - 1, 0)
        self._random = random.Random(1)
        self._other_us = 0.0 if case.rate and self._others else inf
        self._others_per_us = min(self._others, _MOST_OTHERS) * (case.rate or 0) / times / 1e6

    def read(self, flight: Flight) -> Flight:
        """A prompt takes a step, and holds the pool for its share of a full one."""
        latency_us, held_us = self._times_us(flight.input_tokens, flight.cached_tokens)
        while self._other_us <= flight.arrival_us:  # Those of other groups come at random too.
            self._take(self._other_us, held_us * max(self._others / _MOST_OTHERS, 1))
            self._other_us += self._random.expovariate(self._others_per_us)
        share = 1 if self._others_per_us else self._crowding
        start_us = self._take(flight.arrival_us, held_us * share)
        if not flight.arrival_us:  # Half of the other groups' first prompts are ahead of it.
            start_us += held_us * self._others / 2
        flight.ready_us, flight.prefilled = start_us + latency_us, True
        return flight

    def _take(self, arrival_us: float, held_us: float) -> float:
        start_us = max(arrival_us, self._free_us)
        self._free_us = start_us + held_us
        return start_us

    def _latency_and_share_us(self, prompt: int, cached: int) -> tuple[float, float]:
        new = max(prompt - cached, 1)
        together = max(self._budget // new, 1)
        alone_us, full_us = (
            self._timer(Requests.alike(n, n * new, n * prompt), 0, 0) for n in (1, together)
        )
        gb_per_s = self.replica.chip.network_gb_per_s or USUAL_NETWORK_GB_PER_S
        sending_us = self.replica.kv_bytes(prompt) / gb_per_s / 1e3
        return alone_us + sending_us, full_us / together
