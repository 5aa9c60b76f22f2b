"""A scheduler over token counts. Decode steps with the same requests are taken together.

Its policy is that of the engine's scheduler, and a test holds them to the same steps: first come,
first served, one token budget for decodes and chunks of prompts, and the newest request preempted.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import ceil, inf
from typing import NamedTuple

from msgspec import Struct

from inferprof.limits.model import Requests

Timer = Callable[[Requests, int, float], float]
"""A step's microseconds from its prompts, its decoding requests and the sum of their contexts."""

NO_PROMPTS = Requests()
_LONGEST_RUN = 1024
"""Of steps that are costed as one, at their mean context."""


class Policy(NamedTuple):
    max_batch_size: int
    max_step_tokens: int
    kv_tokens: float = inf
    request_tokens: float = 0
    """The room that a request takes beside its tokens: recurrent states and full windows."""
    prefill_first: bool = False
    reserves_output: bool = False
    draft_tokens: int = 0
    tokens_per_decode: float = 1


class Flight(Struct, eq=False, gc=False):
    """A request on its way. Steps are places in `Scheduler.runs`."""

    arrival_us: float
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    turn: int = 0
    """How many requests its client sent before."""
    ready_us: float = 0
    """When it reaches this scheduler. Until then, a prefill pool may put it off."""
    prefilled: bool = False
    """Another pool has read its prompt."""
    generated: float = 0
    computed: float = 0
    since: float = 0
    """The scheduler's `_decoded` when `generated` was last right."""
    first_token_us: float = 0
    end_us: float = 0
    arrival_run: int = 0
    first_run: int = 0
    end_run: int = 0


class Run(Struct, frozen=True, gc=False):
    """Steps in a row with the same requests."""

    steps: int
    step_us: float
    prefill: Requests
    decodes: int
    kv_tokens: float
    mean_tokens: int = 0
    """Of the groups that share the experts, or 0 if they are taken to be alike."""


Follow = Callable[[Flight], Flight | None]
"""Gives the request that a client sends when one of its own has ended."""


def _no_other(_: Flight) -> None:
    return None


class Scheduler:
    def __init__(self, policy: Policy, timer: Timer) -> None:
        self._policy, self._timer = policy, timer
        self._growth = 0 if policy.reserves_output else policy.tokens_per_decode
        self.runs: list[Run] = []
        self.finished: list[Flight] = []
        self.preemptions = 0
        self.peak_kv_tokens = 0.0
        self.stalled_us = 0.0  # for which steps of prompts alone held up decoding, over requests
        self.decodes = 0  # over all steps
        self.decoding_us = 0.0  # over requests
        self.short_of_kv = self.short_of_slots = False
        self._now_us = 0.0
        self._order = count()
        self._coming: list[tuple[float, int, Flight]] = []
        self._waiting: deque[Flight] = deque()
        self._prefilling: deque[Flight] = deque()
        self._decoding: list[tuple[float, int, Flight]] = []  # sorted by when they end
        self._by_age: dict[int, float] = {}  # the same ends, by when they began to decode
        self._decoded = 0.0  # the tokens that a request decoding from the start would have
        self._contexts = self._held = 0.0

    def serve(self, flights: Iterable[Flight], follow: Follow = _no_other) -> None:
        deque(self.serving(flights, follow), maxlen=0)

    def serving(self, flights: Iterable[Flight], follow: Follow) -> Iterator[float]:
        """Pauses whenever its clock has moved, so that groups that share a pool can keep time."""
        self.expect(flights)
        while (busy := self.is_busy()) or self._coming:
            if not busy:
                self._idle_until(self._coming[0][0])
                yield self._now_us
            prefill, read, decodes = self.plan(self._now_us)
            if decodes or prefill.tokens:
                steps = 1 if prefill.tokens else self._quiet_steps(decodes)
                self.take(self._timed(steps, prefill, decodes, self.seen(steps, decodes)), decodes)
            self.begin_answers(read)
            yield self._now_us
            self.end_answers(follow)

    def expect(self, flights: Iterable[Flight]) -> None:
        self._coming = [(each.ready_us, next(self._order), each) for each in flights]
        heapify(self._coming)

    def is_busy(self) -> bool:
        return bool(self._decoding or self._waiting or self._prefilling)

    def next_arrival_us(self) -> float:
        return self._coming[0][0] if self._coming else inf

    def plan(self, now_us: float) -> tuple[Requests, list[Flight], int]:
        """The next step's prompts, the requests whose prompts it ends, and how many decode."""
        self._now_us, decoding = now_us, self._decoding
        while self._coming and self._coming[0][0] <= now_us:
            flight = heappop(self._coming)[2]
            if flight.ready_us > now_us:
                heappush(self._coming, (flight.ready_us, next(self._order), flight))
                continue
            flight.arrival_run = len(self.runs)
            self._waiting.append(flight)
        while (running := len(decoding)) > 1 and self._free() < self._growth * running:
            self._preempt()
        prefill, read = self._chunks(self._prompt_budget(running))
        # Those whose prompts another pool has read may have joined.
        return prefill, read, 0 if prefill.tokens and self._policy.prefill_first else len(decoding)

    def steps_alike(self, decodes: int) -> int:
        """Until a request ends, or the cache is full."""
        left = (self._decoding[0][0] - self._decoded) / self._policy.tokens_per_decode
        steps: float = min(ceil(left - 1e-9), _LONGEST_RUN)
        if self._growth and decodes > 1:
            steps = min(steps, self._free() / (self._growth * decodes))
        return max(int(steps), 1)

    def seen(self, steps: int, decodes: int) -> float:
        """The sum of the decoding requests' contexts, in the mean of the next steps."""
        later_tokens = (steps - 1) * self._policy.tokens_per_decode
        return decodes and self._contexts + decodes * later_tokens / 2

    def take(self, run: Run, decodes: int) -> None:
        steps, step_us = run.steps, run.step_us
        self.runs.append(run)
        self._now_us += steps * step_us
        self.stalled_us += (len(self._decoding) - decodes) * step_us
        if decodes:
            tokens = steps * self._policy.tokens_per_decode
            self.decodes += steps * decodes
            self.decoding_us += steps * decodes * step_us
            self._decoded += tokens
            self._contexts += decodes * tokens
            self._held += decodes * steps * self._growth

    def begin_answers(self, read: Iterable[Flight]) -> None:
        if self._held > self.peak_kv_tokens:
            self.peak_kv_tokens = self._held
        for flight in read:
            self._start_decoding(flight)

    def end_answers(self, follow: Follow = _no_other) -> None:
        while self._decoding and self._decoding[0][0] <= self._decoded + 1e-9:
            _, number, flight = self._decoding.pop(0)
            del self._by_age[number]
            self._leave(flight)
            flight.end_us, flight.end_run = self._now_us, len(self.runs)
            self.finished.append(flight)
            if following := follow(flight):
                heappush(self._coming, (following.ready_us, next(self._order), following))

    def _idle_until(self, time_us: float) -> None:
        self._now_us = max(self._now_us, time_us)

    def _prompt_budget(self, running: int) -> int:
        policy = self._policy
        shared = 0 if policy.prefill_first else running * (policy.draft_tokens + 1)
        return policy.max_step_tokens - shared

    def _timed(self, steps: int, prefill: Requests, decodes: int, kv_tokens: float) -> Run:
        return Run(steps, self._timer(prefill, decodes, kv_tokens), prefill, decodes, kv_tokens)

    def _quiet_steps(self, decodes: int) -> int:
        """Those that are alike before the next request arrives."""
        steps = self.steps_alike(decodes)
        if steps > 1 and self._coming and not self._waiting:
            step_us = self._timer(NO_PROMPTS, decodes, self._contexts)
            steps = min(steps, ceil((self._coming[0][0] - self._now_us) / step_us))
        return max(steps, 1)

    def _chunks(self, budget: int) -> tuple[Requests, list[Flight]]:
        """The parts of prompts in the next step, and the requests whose prompts they end."""
        if not self._waiting and not self._prefilling:
            return NO_PROMPTS, []
        requests = tokens = 0
        kv_tokens = pairs = 0.0
        read: list[Flight] = []
        while tokens < budget and (self._prefilling or self._admit(len(read))):
            flight = self._prefilling[0]
            length = flight.input_tokens + int(flight.generated)
            new = int(min(length - flight.computed, budget - tokens))
            pairs += new * (flight.computed + (new + 1) / 2)
            flight.computed += new
            requests, tokens = requests + 1, tokens + new
            kv_tokens += flight.computed
            if flight.computed >= length:
                read.append(self._prefilling.popleft())
        return Requests(requests, tokens, kv_tokens, pairs), read

    def _admit(self, read: int) -> bool:
        """Let in the requests that can decode at once, up to the first with a prompt to read."""
        while self._waiting:
            flight, running = self._waiting[0], len(self._decoding) + read
            if running >= self._policy.max_batch_size:
                self.short_of_slots = True
                return False
            # The others' next tokens come first.
            room, next_tokens = self._room(flight), running * self._policy.tokens_per_decode
            if running and room + next_tokens > self._free():
                self.short_of_kv = True
                return False
            self._waiting.popleft()
            self._held += room
            if not flight.prefilled:
                flight.computed = min(flight.cached_tokens, flight.input_tokens - 1)
                self._prefilling.append(flight)
                return True
            self._start_decoding(flight)
        return False

    def _start_decoding(self, flight: Flight) -> None:
        if not flight.generated:
            flight.first_token_us, flight.first_run = self._now_us, len(self.runs)
        self._held -= self._room(flight)
        flight.generated, flight.since = flight.generated + 1, self._decoded
        self._held += self._room(flight)
        self._contexts += flight.input_tokens + flight.generated
        end = self._decoded + flight.output_tokens - flight.generated
        self._by_age[number := next(self._order)] = end
        insort(self._decoding, (end, number, flight))

    def _leave(self, flight: Flight) -> None:
        flight.generated += self._decoded - flight.since
        self._contexts -= flight.input_tokens + flight.generated
        self._held -= self._room(flight)

    def _preempt(self) -> None:
        if self._prefilling:
            flight = self._prefilling.pop()
            self._held -= self._room(flight)
        else:
            newest, end = self._by_age.popitem()
            self._leave(flight := self._decoding.pop(bisect_left(self._decoding, (end, newest)))[2])
        self._waiting.appendleft(flight)
        self.preemptions += 1
        self.short_of_kv = True

    def _room(self, flight: Flight) -> float:
        answer = flight.output_tokens if self._policy.reserves_output else flight.generated
        return self._policy.request_tokens + flight.input_tokens + answer

    def _free(self) -> float:
        return self._policy.kv_tokens - self._held
