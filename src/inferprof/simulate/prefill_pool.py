"""A separate pool that reads the prompts."""

import random
from functools import cache
from heapq import heapreplace

from inferprof.limits.collectives import USUAL_NETWORK_GB_PER_S
from inferprof.limits.model import Requests
from inferprof.simulate.case import MAX_CLIENTS, Case
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.scheduler import Flight

_MOST_OTHERS = 512
"""For each simulated prompt. Where there are more, each one stands for several."""


class PrefillPool:
    """Queues, first come first served, whose whole load is a `multiple` of what `read` is given.

    Only the groups that this part of the load needs are simulated, and at least one.
    """

    def __init__(self, replica: Replica, case: Case, catalogue: Catalogue, multiple: float) -> None:
        framework = catalogue.framework(case)
        self.replica = replica
        self._timer = catalogue.timer(replica, case)
        self._budget = case.max_step_tokens or framework.max_step_tokens
        self._times_us = cache(self._latency_and_share_us)
        groups = replica.layout.dp * replica.layout.pp * (case.prefill_replicas or 1)
        self._free_us = [0.0] * min(max(int(groups / multiple), 1), MAX_CLIENTS)
        self._crowding = multiple * len(self._free_us) / groups
        self._others = max(self._crowding - 1, 0)
        """The prompts of other decode groups that come here for each one that is read."""
        self._random, self._next_other_us = random.Random(1), 0.0
        self._others_per_us = min(self._others, _MOST_OTHERS) * (case.rate or 0) / multiple / 1e6

    def read(self, flight: Flight) -> Flight:
        """A prompt takes a step, and holds a group for its share of a full one."""
        latency_us, held_us = self._times_us(flight.input_tokens, flight.cached_tokens)
        if self._others_per_us:
            self._take_random_others(flight.arrival_us, held_us)
            start_us = self._take(flight.arrival_us, held_us)
        else:
            # Other groups' clients keep time with these. At the start, half of them are ahead.
            start_us = self._take(flight.arrival_us, held_us * self._crowding)
            start_us += 0 if flight.turn else held_us * self._others / 2
        flight.ready_us, flight.prefilled = start_us + latency_us, True
        return flight

    def _take_random_others(self, until_us: float, held_us: float) -> None:
        while self._next_other_us <= until_us:
            self._take(self._next_other_us, held_us * max(self._others / _MOST_OTHERS, 1))
            self._next_other_us += self._random.expovariate(self._others_per_us)

    def _take(self, arrival_us: float, held_us: float) -> float:
        start_us = max(arrival_us, self._free_us[0])
        heapreplace(self._free_us, start_us + held_us)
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
