"""How many requests a second one group ends while others are always waiting."""

from functools import lru_cache
from itertools import count
from math import ceil, inf
from statistics import fmean

from inferprof.limits.model import Requests
from inferprof.simulate.case import Case
from inferprof.simulate.loads import RANDOM_ARRIVALS, check_size, lengths
from inferprof.simulate.lockstep import SaturatedScheduler, random_prompts
from inferprof.simulate.prefill_pool import reading_us
from inferprof.simulate.scheduler import Flight, Policy, Scheduler
from inferprof.simulate.timer import StepTimer

STEADY_SHARE = 0.95
"""Of the capacity. Above it, a queue takes longer to settle than the simulated load lasts."""
_CLEAR_SHARE = 0.8
"""Of the rough capacity, which knows nothing of preemption."""
_BATCHES, _FEWEST_REQUESTS = 2, 300
"""Over which the pace is taken."""


def saturated_per_s(
    case: Case, policy: Policy, timer: StepTimer, peers: int, asked_per_s: float
) -> float:
    """It is infinite, which spares a simulation, if it is clearly more than is asked."""
    # A load that will be refused should not wait for this first.
    check_size(RANDOM_ARRIVALS, case.input_len or 0, case.output_len or 0, policy, peers)
    if asked_per_s < _CLEAR_SHARE * _rough_per_s(case, policy, timer, peers):
        return inf
    load = Case(input_len=case.input_len, output_len=case.output_len, prefix_hit=case.prefix_hit)
    prefilled = case.prefill_layout is not None
    return _saturated_per_s(load, prefilled, peers, policy, timer)


def _rough_per_s(case: Case, policy: Policy, timer: StepTimer, peers: int) -> float:
    """Each prompt has steps of its own, and each request holds its full length throughout."""
    prompt, answer, cached = lengths(case, 0)
    fitting = policy.kv_tokens / (prompt + answer + policy.request_tokens)
    verified = policy.max_step_tokens / (policy.draft_tokens + 1)
    batch = max(int(min(policy.max_batch_size, fitting, verified)), 1)
    step_us = timer(Requests(), batch, batch * (prompt + answer / 2))
    request_us = ceil(answer / policy.tokens_per_decode) * step_us / batch
    if not case.prefill_layout:
        alone = Requests.alike(1, max(prompt - cached, 1), prompt)
        request_us += peers * reading_us(timer, policy.max_step_tokens, alone)
    return 1e6 / request_us


@lru_cache(maxsize=64)  # `size` asks again for each number of replicas
def _saturated_per_s(
    load: Case, prefilled: bool, peers: int, policy: Policy, timer: StepTimer
) -> float:
    prompt, answer, cached = lengths(load, 0)
    fitting = policy.kv_tokens / (prompt + policy.request_tokens)
    clients = ceil(min(policy.max_batch_size, fitting)) + 1
    batch = ceil(min(clients, policy.kv_tokens / (prompt + answer / 2 + policy.request_tokens)))
    apart = max(_BATCHES * batch, _FEWEST_REQUESTS)
    check_size(apart + 2 * batch, 0 if prefilled else prompt, answer, policy, peers)
    numbers = count()

    def sent(done: float = 0) -> Flight:
        flight = Flight(0, *lengths(load, next(numbers)), prefilled=prefilled)
        flight.generated = int(done * flight.output_tokens)
        return flight

    # The first batch is of all ages, as it is once a load has gone on for long.
    first = [sent(at / batch if at < batch else 0) for at in range(clients)]
    scheduler = Scheduler(policy, timer)
    if peers > 1:
        steps = 1 + ceil((answer - 1) / policy.tokens_per_decode)
        others = random_prompts(peers - 1, steps, cached, prompt)
        scheduler = SaturatedScheduler(policy, timer, peers, others)
    for _ in scheduler.serving(first, lambda _: sent()):
        if len(scheduler.finished) >= apart + 2 * batch:
            break
    # Requests end in waves, so the span is between the mean ends of two whole batches.
    ends_us = [each.end_us for each in scheduler.finished[batch:]]
    span_us = fmean(ends_us[apart : apart + batch]) - fmean(ends_us[:batch])
    return 1e6 * apart / span_us if span_us else inf
