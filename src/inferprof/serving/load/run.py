"""One benchmark from start to end: calibration, warm-up, then a measurement per load."""

import itertools
import random
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from inferprof.errors import InputError
from inferprof.serving.load import prompts
from inferprof.serving.load.arrivals import Concurrency, Load, Rate, Replay
from inferprof.serving.load.client import Body, Client, Endpoint, RefusedError, connect
from inferprof.serving.load.conversations import Conversations, Sharing
from inferprof.serving.load.measurement import Goal, Measurement
from inferprof.serving.load.outcome import Outcome
from inferprof.serving.load.recording import recording
from inferprof.serving.load.sweep import round_rate, search_rates

Progress = Callable[[Load, int, int], None]
"""Told the load, and how many of how many requests have ended."""

SendNext = Callable[[], Awaitable[Outcome]]

_MOST_REQUESTS = 1_000_000
_FEWEST_REQUESTS = 16
_REQUESTS_PER_CLIENT = 4
_WARMUP_OUTPUT_TOKENS = 16
_PROFILE_ADVICE = "Start the server with profiling enabled, or leave out --profile."


@dataclass(frozen=True)
class Workload:
    loads: Sequence[Load]
    """With `sweep`, the rate to start from, or nothing."""
    input_tokens: int
    output_tokens: int
    listed: Sequence[Body] = field(default_factory=list)
    """Requests to send, in turn, instead of random ones."""
    sharing: Sharing | None = None
    requests: int | None = None
    duration_s: float = 15
    warmup: int = 2
    seed: int | None = None
    goal: Goal | None = None
    sweep: bool = False
    profile: bool = False
    record: Path | None = None

    def count(self, load: Load) -> int:
        if isinstance(load, Replay):
            return min(len(load.arrivals), self.requests or _MOST_REQUESTS)
        if self.requests:
            return self.requests
        if self.listed and not self.sweep:
            return len(self.listed)
        if isinstance(load, Concurrency):
            turns = self.sharing.turns if self.sharing else 1
            return max(_FEWEST_REQUESTS, max(_REQUESTS_PER_CLIENT, turns) * load.clients)
        if not load.per_s * self.duration_s <= _MOST_REQUESTS:
            raise InputError(f"{load} needs over {_MOST_REQUESTS:,} requests. Shorten --duration.")
        return max(_FEWEST_REQUESTS, round(load.per_s * self.duration_s))

    def folder(self, load: Load) -> Path | None:
        """Each of several loads gets its own folder, so that percentiles don't mix them."""
        if self.record and (self.sweep or len(self.loads) > 1):
            return self.record / str(load).replace(" ", "-")
        return self.record


async def benchmark(
    endpoint: Endpoint,
    workload: Workload,
    progress: Progress,
    warn: Callable[[str], None] = warnings.warn,
) -> list[Measurement]:
    """The measurements in the order in which they were made."""
    async with connect(endpoint) as client:
        await client.choose_model()
        run = await warm_up(client, workload, progress)
        async with _profiling(client, warn) if workload.profile else nullcontext():
            if workload.sweep:
                await run.sweep()
            else:
                for load in workload.loads:
                    await run.measure(load)
        return run.measurements


async def warm_up(client: Client, workload: Workload, progress: Progress) -> "Run":
    """Readies the server, with none of the requests that will be measured."""
    rng = random.Random(workload.seed)
    made = prompts.RandomPrompts(rng)
    if not workload.listed:
        made = await prompts.fit_prompts(workload.input_tokens, client, rng)
    for _ in range(workload.warmup):
        await client.send(made.request(workload.input_tokens, _WARMUP_OUTPUT_TOKENS))
    return Run(client, workload, _sender(client, workload, made), rng, progress)


def _sender(client: Client, workload: Workload, made: prompts.RandomPrompts) -> SendNext:
    lengths = (workload.input_tokens, workload.output_tokens)
    if workload.sharing:
        return Conversations(client, made, workload.sharing, *lengths).send_next
    if workload.listed:
        return _in_turn(client, workload.listed)
    if workload.loads and isinstance(replay := workload.loads[0], Replay):
        replayed = ((each.input_tokens, each.output_tokens) for each in replay.arrivals)
        return lambda: client.send(made.request(*next(replayed)))
    return lambda: client.send(made.request(*lengths))


def _in_turn(client: Client, listed: Sequence[Body]) -> SendNext:
    sent = itertools.count()

    async def send_next() -> Outcome:
        passes, line = divmod(next(sent), len(listed))
        outcome = await client.send(listed[line])
        outcome.repeated = passes > 0
        return outcome

    return send_next


@asynccontextmanager
async def _profiling(client: Client, warn: Callable[[str], None]) -> AsyncIterator[None]:
    refused = False
    try:
        try:
            await client.call("POST", "/start_profile", _PROFILE_ADVICE)
        except RefusedError as error:
            refused = error.is_final
            raise
        yield
    finally:
        try:
            if not refused:
                await client.stop_profiler()
        except InputError as error:  # What was measured still holds.
            warn(str(error))


@dataclass
class Run:
    client: Client
    workload: Workload
    send_next: SendNext
    rng: random.Random
    progress: Progress
    measurements: list[Measurement] = field(default_factory=list)

    async def measure(self, load: Load) -> Measurement:
        count = self.workload.count(load)
        outcomes: list[Outcome] = []
        self.progress(load, 0, count)
        with recording(self.workload.folder(load), self.client.model, load) as record:

            async def send(late_ns: int) -> None:
                outcome = await self.send_next()
                outcome.late_ns = late_ns
                outcomes.append(outcome)
                record(outcome)
                self.progress(load, len(outcomes), count)

            await load.run(count, send, self.rng)
        self.measurements.append(Measurement(load, outcomes, self.workload.goal))
        return self.measurements[-1]

    async def sweep(self) -> None:
        async def meets(rate: float) -> bool:
            return (await self.measure(Rate(rate))).meets_goal

        alone = await self.send_next()
        given = [load.per_s for load in self.workload.loads if isinstance(load, Rate)]
        first = given[0] if given else round_rate(1000 / (alone.e2e_ms or 1000))
        # If an idle server misses the objective, lower rates would only take longer to say so.
        hopeful = bool(self.workload.goal and self.workload.goal.met_by(alone))
        await search_rates(first, meets, may_lower=hopeful)
