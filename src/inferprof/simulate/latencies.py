"""What a simulation's requests went through: their latencies, and the steps that made them up."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.limits.model import Batch, Requests
from inferprof.simulate.constants import Constants
from inferprof.simulate.loads import ServedGroup
from inferprof.simulate.simulation import Simulation
from inferprof.simulate.terms import Term, total_us

Floats = NDArray[np.float64]


class Latencies(NamedTuple):
    """One entry for each simulated request."""

    weights: Floats
    ttft_us: Floats
    decoding_us: Floats
    output_tokens: Floats

    def mean(self, values: Floats) -> float:
        return float(self.weights @ values / self.weights.sum())

    @property
    def tpot(self) -> tuple[Floats, Floats]:
        """The weights and the microseconds of the requests that have more than one token."""
        longer = self.output_tokens > 1
        return self.weights[longer], self.decoding_us[longer] / (self.output_tokens[longer] - 1)


class TypicalStep(NamedTuple):
    """The mean of steps that are alike, and how often it counts in each mean latency."""

    batch: Batch
    steps: float
    in_tpot: float
    in_ttft: float
    mean_tokens: int
    """As in `Run`."""


def front_terms(simulation: Simulation, served: ServedGroup, input_tokens: float) -> list[Term]:
    """What a first token waits for outside the queue and its own steps."""
    return [
        Term("front", "front_request_us", 1),
        Term("front", "front_token_us", input_tokens),
        Term("front", "front_steps", _step_under_way_us(simulation, served)),
        Term("front", "handover_us", simulation.prefill_replica is not None),
    ]


def _step_under_way_us(simulation: Simulation, served: ServedGroup) -> float:
    """A busy server takes requests in, and gives tokens out, only between some of its steps."""
    case, scheduler = simulation.case, served.scheduler
    if served.clients:
        others = served.clients * simulation.groups / case.replicas - 1
    else:
        spent_us = sum(each.end_us - each.arrival_us for each in scheduler.finished)
        others = spent_us / scheduler.finished[-1].end_us * simulation.groups / case.replicas
    return min(max(others, 0), 1) * scheduler.decoding_us / max(scheduler.decodes, 1)


def lockstep_term(simulation: Simulation, served: ServedGroup) -> Term:
    """Clients whose answers end together send together, and wait for each other's prompts.

    In full lockstep, half of the time in which prompts hold up decoding passes before the first
    token instead.
    """
    case = simulation.case
    stalled_us = 0.0
    if served.clients and not simulation.prefill_replica and (case.output_len or 0) > 2:
        stalled_us = served.scheduler.stalled_us
    return Term("front", "lockstep_share", stalled_us / len(served.scheduler.finished) / 2)


def joined(parts: Iterable[Latencies]) -> Latencies:
    return Latencies(*map(np.concatenate, zip(*parts, strict=True)))


def latencies(simulation: Simulation, served: ServedGroup, constants: Constants) -> Latencies:
    flights = served.scheduler.finished
    weights, arrival, first, end, prompts, answers = np.array(
        [
            (served.weight(f), f.arrival_us, f.first_token_us, f.end_us, *lengths)
            for f in flights
            if (lengths := (f.input_tokens, f.output_tokens))
        ]
    ).T
    front_us = total_us(front_terms(simulation, served, 0), constants)
    ttft_us = first - arrival + front_us + prompts * constants["front_token_us"]
    decoding_us = end - first
    share = total_us([lockstep_term(simulation, served)], constants) / max(decoding_us.mean(), 1)
    weights *= served.groups
    return Latencies(weights, ttft_us + share * decoding_us, (1 - share) * decoding_us, answers)


def percentile(weights: Floats, values: Floats, share: float) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(reached, share * reached[-1])])


def typical_steps(simulation: Simulation, served: ServedGroup) -> list[TypicalStep]:
    """Steps are alike if they have the same phases, and about as many tokens."""
    runs, flights = served.scheduler.runs, served.scheduler.finished
    in_tpot, in_ttft = np.zeros((2, len(runs) + 1))
    weights = [served.weight(flight) for flight in flights]
    decoded = sum(w for w, each in zip(weights, flights, strict=True) if each.output_tokens > 1)
    for flight, weight in zip(flights, weights, strict=True):
        in_ttft[flight.arrival_run] += weight
        in_ttft[flight.first_run] -= weight
        if flight.output_tokens > 1:
            in_tpot[flight.first_run] += weight / decoded / (flight.output_tokens - 1)
            in_tpot[flight.end_run] -= weight / decoded / (flight.output_tokens - 1)
    counts = np.array([run.steps for run in runs], float)
    in_tpot, in_ttft = (counts * np.cumsum(each)[:-1] for each in (in_tpot, in_ttft / sum(weights)))
    sizes = np.array(
        [(*run.prefill, run.decodes, run.kv_tokens, run.mean_tokens) for run in runs], float
    )
    alike = defaultdict(list)
    for at, run in enumerate(runs):
        decodes = bool(run.decodes) if run.prefill.tokens else (run.decodes.bit_length() + 1) // 2
        alike[run.prefill.tokens.bit_length(), decodes, run.mean_tokens.bit_length()].append(at)
    verified = simulation.policy.draft_tokens + 1

    def typical(own: list[int]) -> TypicalStep:
        mean = np.average(sizes[own], 0, np.abs(in_tpot[own]) + 1e-9 * counts[own])
        steps, tpot, ttft = (float(each[own].sum()) for each in (counts, in_tpot, in_ttft))
        return TypicalStep(_batch(mean[:-1], verified), steps, tpot, ttft, round(mean[-1]))

    return [*map(typical, alike.values())]


def _batch(sizes: Floats, verified: int) -> Batch:
    prompts, tokens, seen, pairs, decodes, kv_tokens = map(float, sizes)
    prefill = Requests(round(prompts), round(tokens), max(seen, round(tokens)), pairs)
    requests = round(decodes)
    contexts = requests and requests * max(kv_tokens / decodes, verified)
    return Batch(prefill, Requests.alike(requests, requests * verified, contexts))
