"""Recorded arrivals on groups that share experts. All are simulated, and step together."""

from collections.abc import Iterable, Sequence
from math import ceil, inf

from inferprof.limits.model import Requests
from inferprof.simulate.scheduler import Flight, Policy, Run, Scheduler
from inferprof.simulate.timer import StepTimer

_Plan = tuple[Scheduler, Requests, list[Flight], int]


def serve_together(
    policy: Policy, timer: StepTimer, peers: int, dealt: Sequence[Iterable[Flight]]
) -> list[Scheduler]:
    """`dealt` has the requests of each group. Any further `peers` have none."""

    def slowest(plans: Sequence[_Plan], steps: int) -> Run:
        batches = {(prefill, n, group.seen(steps, n)) for group, prefill, _, n in plans}
        tokens = sum(prefill.tokens + n * (policy.draft_tokens + 1) for _, prefill, _, n in plans)
        mean = ceil(tokens / peers)
        step_us, batch = max((timer.among(*each, mean), each) for each in batches)
        return Run(steps, step_us, *batch, mean)

    groups = [Scheduler(policy, timer) for _ in dealt]
    for group, flights in zip(groups, dealt, strict=True):
        group.expect(flights)
    now_us = 0.0
    while True:
        busy = [each for each in groups if each.is_busy() or each.next_arrival_us() <= now_us]
        plans = [(each, *each.plan(now_us)) for each in busy]
        next_us = min(each.next_arrival_us() for each in groups)
        if not plans:
            if next_us == inf:
                return groups
            now_us = next_us
            continue
        run = slowest(plans, 1)
        if not any(prefill.tokens for _, prefill, _, _ in plans):
            alike = min(group.steps_alike(decodes) for group, _, _, decodes in plans)
            if (steps := ceil(min(alike, (next_us - now_us) / run.step_us))) > 1:
                run = slowest(plans, steps)
        now_us += run.steps * run.step_us
        for group, _, read, decodes in plans:
            group.take(run, decodes)
            group.begin_answers(read)
            group.end_answers()
