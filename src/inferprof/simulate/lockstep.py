"""One data-parallel group among others that share its experts, and so take every step with it.

A prompt in any group makes the step long for all. So the others' prompts are simulated too. Their
decoding requests are not: each group is taken to have as many as this one.
"""

import random
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count
from math import ceil, inf
from typing import NamedTuple

from inferprof.limits.model import Requests
from inferprof.simulate.scheduler import NO_PROMPTS, Policy, Run, Scheduler
from inferprof.simulate.timer import StepTimer

_DEALT_TOGETHER = 32
"""Random prompts come in blocks of so many for each group, so that a short load has its rate."""


class Prompt(NamedTuple):
    """Of another group."""

    due: float
    """On the scheduler's `_clock`."""
    group: int
    cached_tokens: int
    input_tokens: int


_NEVER = Prompt(inf, 0, 0, 0)


def random_prompts(others: int, apart: float, cached: int, length: int) -> Iterator[Prompt]:
    """Without end. Each group's are so far `apart` on average."""
    draw = random.Random(2).random
    for block in count():
        for place in sorted([draw() for _ in range(_DEALT_TOGETHER * others)]):
            due = (block + place) * _DEALT_TOGETHER * apart
            yield Prompt(due, int(draw() * others), cached, length)


class LockstepScheduler(Scheduler):
    """Each of its `runs` has the batch of the group that took longest."""

    def __init__(
        self, policy: Policy, timer: StepTimer, peers: int, prompts: Iterable[Prompt]
    ) -> None:
        super().__init__(policy, timer)
        self._among, self._peers, self._prompts = timer.among, peers, iter(prompts)
        self._next = next(self._prompts, _NEVER)
        self._unread: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        """By group: how far each prompt is read, and its length."""

    def _clock(self) -> float:
        return self._now_us

    def _clock_per_step(self, decodes: int) -> float:
        return self._timer(NO_PROMPTS, decodes, self._contexts)

    def _others_have_prompts(self) -> bool:
        now = self._clock()
        while self._next.due <= now:
            _, group, cached, length = self._next
            self._unread[group].append((min(cached, length - 1), length))
            self._next = next(self._prompts, _NEVER)
        return bool(self._unread)

    def _idle_until(self, time_us: float) -> None:
        while self._now_us < time_us:
            if self._others_have_prompts():
                self._now_us += self._timed(1, NO_PROMPTS, 0, 0).step_us
            else:
                self._now_us = min(self._next.due, time_us)

    def _quiet_steps(self, decodes: int) -> int:
        if self._others_have_prompts():
            return 1
        until_prompt = (self._next.due - self._clock()) / self._clock_per_step(decodes)
        return ceil(min(super()._quiet_steps(decodes), until_prompt))

    def _timed(self, steps: int, prefill: Requests, decodes: int, kv_tokens: float) -> Run:
        running, apart = len(self._decoding), self._policy.prefill_first
        chunks = [prefill] if prefill.tokens else []
        if self._others_have_prompts() and (budget := self._prompt_budget(running)) > 0:
            chunks += [self._chunk_of(group, budget) for group in self._readers()]
        if not chunks:
            return super()._timed(steps, prefill, decodes, kv_tokens)
        decoding = running * (self._peers - len(chunks) * apart)
        tokens = sum(each.tokens for each in chunks) + decoding * (self._policy.draft_tokens + 1)
        mean = ceil(tokens / self._peers)
        # The end of a long prompt can take longer than a fuller chunk at the start of one.
        batches = [(each, 0, 0.0) if apart else (each, decodes, kv_tokens) for each in set(chunks)]
        if apart and decoding:
            batches.append((NO_PROMPTS, running, self._contexts))
        step_us, batch = max((self._among(*each, mean), each) for each in batches)
        return Run(steps, step_us, *batch, mean)

    def _readers(self) -> list[int]:
        return [*self._unread]

    def _chunk_of(self, group: int, budget: int) -> Requests:
        unread = self._unread[group]
        requests = tokens = kv_tokens = 0
        pairs = 0.0
        while unread and tokens < budget:
            read, length = unread.popleft()
            new = min(length - read, budget - tokens)
            requests, tokens, kv_tokens = requests + 1, tokens + new, kv_tokens + read + new
            pairs += new * (read + (new + 1) / 2)
            if read + new < length:
                unread.appendleft((read + new, length))
        if not unread:
            del self._unread[group]
        return Requests(requests, tokens, kv_tokens, pairs)


class SaturatedScheduler(LockstepScheduler):
    """Where requests always wait, the others take in prompts at the pace at which requests end.

    Its clock therefore counts the steps in which each of its own requests got tokens.
    """

    _progress = 0.0
    _running = 0
    """Over all steps."""
    _full: frozenset[int] = frozenset()
    """Groups that have just read all their prompts, and have no place until they decode again."""

    def _clock(self) -> float:
        return self._progress + len(self.finished)

    def _clock_per_step(self, decodes: int) -> float:
        """The others go on while a step of prompts alone holds this group up, so it is a mean."""
        return decodes * (self.decodes + 1) / (self._running + 1)

    def _timed(self, steps: int, prefill: Requests, decodes: int, kv_tokens: float) -> Run:
        had_prompts = self._others_have_prompts() and self._policy.prefill_first
        readers = frozenset(self._unread if had_prompts else ())
        run = super()._timed(steps, prefill, decodes, kv_tokens)
        self._full = readers.difference(self._unread)
        self._progress += steps * self._clock_per_step(len(self._decoding))
        self._running += steps * len(self._decoding)
        return run

    def _readers(self) -> list[int]:
        return [group for group in self._unread if group not in self._full]
