"""Serves a case's load on one of its data-parallel groups, which are taken to be alike."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import gcd
from statistics import fmean
from typing import Any

from inferprof.errors import InputError
from inferprof.simulate.case import Arrival, Case
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.prefill_pool import PrefillPool
from inferprof.simulate.scheduler import Flight, Policy, Scheduler

TURNS = 10
"""The requests that each client of a closed loop sends. All clients start together."""
OUTPUT_SPREAD = 0.1
"""Answers are up to this share longer or shorter than `output_len`, as real ones differ."""
MAX_STEPS = 2_000_000
AS_IF_ROOM = "; this is as if there were room."
_FEWEST_TURNS, _ENOUGH_REQUESTS = 3, 120
_RANDOM_ARRIVALS, _MOST_RANDOM_ARRIVALS = 600, 4000
_LIFETIMES = 12
"""Random arrivals go on for so many times as long as a request, or the ramps would flatter them."""
_USUAL_TPOT_S = 0.025
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class Simulation:
    case: Case
    replica: Replica
    policy: Policy
    scheduler: Scheduler
    groups: int
    """That have requests."""
    prefill_pool: PrefillPool | None
    fits: bool
    notes: list[str]
    arrivals: Sequence[Arrival]
    """Those of a capture, on all groups."""
    length: int
    """Of the longest request."""
    turns: int = 1

    @property
    def held_requests(self) -> float:
        """How many of the longest requests one group's KV cache holds."""
        return self.policy.kv_tokens / (self.length + self.policy.request_tokens)

    @property
    def lacks_room(self) -> bool:
        """Requests waited for the KV cache, or it could not hold one of each client."""
        clients = min((self.case.concurrency or 0) / self.groups, self.policy.max_batch_size)
        return self.scheduler.short_of_kv or clients > self.held_requests

    @property
    def peak_kv_bytes(self) -> float:
        """On one device."""
        requests = self.scheduler.peak_kv_tokens / (self.length + self.policy.request_tokens)
        return requests * self.replica.kv_bytes(self.length) * self.replica.layout.pp

    def weight(self, flight: Flight) -> float:
        """The turns between a closed loop's first and last stand for all that are not simulated."""
        middle = 0 < flight.turn < self.turns - 1
        return (TURNS - 2) / (self.turns - 2) if middle else 1.0


def simulate(case: Case, catalogue: Catalogue, arrivals: Sequence[Arrival] = ()) -> Simulation:
    case.require("model", "chip", *(() if arrivals else ("input_len", "output_len")))
    if not (arrivals or case.concurrency or case.rate):
        raise InputError("The load is missing. Give --concurrency, --rate or --requests.")
    lengths = [each.input_tokens + each.output_tokens for each in arrivals]
    length = max(lengths, default=(case.input_len or 0) + (case.output_len or 0))
    framework = catalogue.framework(case)
    case, changes = _runnable(case, catalogue)
    if not case.kv_dtype and catalogue.needs_nvfp4_checkpoint(case):
        case = replace(case, kv_dtype="fp8")
        changes.append("NVFP4 checkpoints usually ask for an fp8 KV cache, so this is for one.")
    replica, notes = _replica(case, catalogue, length)
    layout = replica.layout
    groups = min(layout.dp * layout.pp * case.replicas, case.concurrency or len(arrivals) or 2**62)
    kv_tokens, request_tokens = replica.room(length, catalogue.memory_share(case, replica))
    policy = Policy(
        max_batch_size=case.max_batch_size or framework.max_batch_size,
        max_step_tokens=case.max_step_tokens or framework.max_step_tokens,
        kv_tokens=kv_tokens / layout.pp,
        request_tokens=request_tokens,
        prefill_first=framework.prefill_first,
        reserves_output=framework.reserves_output,
        draft_tokens=case.draft_tokens,
        tokens_per_decode=case.tokens_per_decode,
    )
    scheduler = Scheduler(policy, catalogue.timer(replica, case, case.draft_tokens))
    pool, replicas = None, [replica]
    if case.prefill_layout:
        replicas.append(catalogue.replica(case, case.prefill_layout, replica.kv_dtype))
        pool = PrefillPool(replicas[1], case, catalogue, groups)
    for each in replicas:
        notes += _too_large(each, length, catalogue.memory_share(case, each))
    fits, notes = not notes, notes + changes
    result = Simulation(
        case, replica, policy, scheduler, groups, pool, fits, notes, arrivals, length
    )
    if case.concurrency and not arrivals:
        _closed_loop(result, round(case.concurrency / groups))
    elif arrivals:
        _open_loop(result, arrivals[::groups])
    else:
        _at_random(result)
    return result


def _runnable(case: Case, catalogue: Catalogue) -> tuple[Case, list[str]]:
    """The same devices as several replicas, if the model's heads cannot be divided among them."""
    heads = catalogue.config(case.model).size("num_attention_heads", default=0, least=0)
    notes = []
    for pool in ("", "prefill_"):
        given, dp, ep, replicas = (
            getattr(case, pool + name) or 1 for name in ("tp", "dp", "ep", "replicas")
        )
        if heads and heads % given:
            tp = gcd(heads, given)
            copies = replicas * given // tp
            sizes: dict[str, Any] = {"tp": tp, "ep": gcd(ep, tp * dp), "replicas": copies}
            case = replace(case, **{pool + name: size for name, size in sizes.items()})
            notes.append(
                f"TP {given} does not divide {heads} heads, so this is for {copies} x TP {tp}."
            )
    return case, notes


def _replica(case: Case, catalogue: Catalogue, length: int) -> tuple[Replica, list[str]]:
    """With an 8-bit KV cache if the load needs one. Unquantised models queue requests instead."""
    replica = catalogue.replica(case, case.layout, case.kv_dtype)
    if case.kv_dtype or replica.kv_dtype in (None, "fp8", "int8"):
        return replica, []
    clients = (case.concurrency or 1) / (case.dp * case.replicas)
    at_once = min(clients, case.pp * (case.max_batch_size or clients))
    needed = max(at_once, 1) if replica.is_quantised else 1
    if not 0 < replica.requests_that_fit(length, catalogue.memory_share(case, replica)) < needed:
        return replica, []
    byte = "fp8" if "fp8" in replica.chip.dtypes else "int8"
    note = f"A KV cache in {replica.kv_dtype} does not fit, so this is for one in {byte}."
    return catalogue.replica(case, case.layout, byte), [note]


def _too_large(replica: Replica, length: int, share: float) -> list[str]:
    if replica.requests_that_fit(length, share) >= 1:
        return []
    needed_gib = (replica.fullest.weight_bytes + replica.kv_bytes(length)) / 2**30
    return [
        f"The weights and one request need {needed_gib:,.1f} GiB of a device that has "
        f"{share * replica.chip.memory_gib:,.1f} GiB for them{AS_IF_ROOM}"
    ]


def _flight(case: Case, number: int, arrival_us: float) -> Flight:
    """Lengths come from an even sequence, so that a few requests cover their range."""
    assert case.input_len and case.output_len
    spread = OUTPUT_SPREAD * (2 * ((0.5 + number * _GOLDEN_RATIO) % 1) - 1)
    output_tokens = max(round(case.output_len * (1 + spread)), 1)
    cached = int(case.prefix_hit * case.input_len)
    return Flight(arrival_us, case.input_len, output_tokens, cached, ready_us=arrival_us)


def _closed_loop(simulation: Simulation, clients: int) -> None:
    case, pool = simulation.case, simulation.prefill_pool
    turns = simulation.turns = min(max(_ENOUGH_REQUESTS // clients, _FEWEST_TURNS), TURNS)
    _check_size(simulation, clients * turns, case.input_len or 0, case.output_len or 0)
    numbers = iter(range(clients * turns))

    def sent(turn: int, now_us: float) -> Flight:
        flight = _flight(case, next(numbers), now_us)
        flight.turn = turn
        return pool.read(flight) if pool else flight

    def follow(ended: Flight) -> Flight | None:
        return sent(ended.turn + 1, ended.end_us) if ended.turn + 1 < turns else None

    simulation.scheduler.serve([sent(0, 0) for _ in range(clients)], follow)


def _at_random(simulation: Simulation) -> None:
    """A request's time is first guessed. If it turns out much longer, the load is served again.

    That is spared where the cache is already too small, which a longer load does not change.
    """
    case = simulation.case
    assert case.rate and case.output_len
    rate = case.rate / simulation.groups

    def enough(request_s: float) -> int:
        return int(min(max(_LIFETIMES * request_s * rate, _RANDOM_ARRIVALS), _MOST_RANDOM_ARRIVALS))

    number = enough(_USUAL_TPOT_S * case.output_len)
    _open_loop(simulation, _random_arrivals(case, rate, number))
    took_us = fmean(each.end_us - each.arrival_us for each in simulation.scheduler.finished)
    if (more := enough(took_us / 1e6)) > 1.5 * number and not simulation.scheduler.short_of_kv:
        simulation.scheduler = simulation.scheduler.emptied()
        if simulation.prefill_pool:
            simulation.prefill_pool.free_us = 0
        _open_loop(simulation, _random_arrivals(case, rate, more))


def _random_arrivals(case: Case, rate: float, number: int) -> list[Arrival]:
    generator = random.Random(0)
    gaps = [generator.expovariate(1) for _ in range(number)]
    scale_ms = 1e3 * number / rate / sum(gaps)
    flights = (_flight(case, at, 0) for at in range(number))
    return [
        Arrival(start * scale_ms, each.input_tokens, each.output_tokens, each.cached_tokens)
        for start, each in zip(accumulate(gaps), flights, strict=True)
    ]


def _open_loop(simulation: Simulation, arrivals: Sequence[Arrival]) -> None:
    pool, hit = simulation.prefill_pool, simulation.case.prefix_hit
    prompts, answers = (sum(each[at] for each in arrivals) / len(arrivals) for at in (1, 2))
    _check_size(simulation, len(arrivals), prompts, answers)
    flights = [
        Flight(1e3 * at_ms, prompt, answer, max(cached, int(hit * prompt)), ready_us=1e3 * at_ms)
        for at_ms, prompt, answer, cached in arrivals
    ]
    simulation.scheduler.serve(map(pool.read, flights) if pool else flights)


def _check_size(simulation: Simulation, requests: int, prompt: float, answer: float) -> None:
    if requests * (prompt / simulation.policy.max_step_tokens + answer / 1024) > MAX_STEPS:
        raise InputError(
            f"This load takes over {MAX_STEPS:,} simulated steps. "
            "Use fewer or shorter requests, or a larger --max-step-tokens."
        )
