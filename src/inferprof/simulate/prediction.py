"""A case's predicted latencies, throughput and memory, and its steps by module."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import TypedDict

import numpy as np

from inferprof.limits.chips import Chip
from inferprof.limits.model import Batch, Requests
from inferprof.simulate.capacity import STEADY_SHARE
from inferprof.simulate.constants import Constants, Fitted, is_nvidia
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.latencies import Latencies, joined, latencies, percentile, typical_steps
from inferprof.simulate.simulation import Simulation
from inferprof.simulate.terms import HOST, LIMIT, total_us

_PERCENTILES = (50, 90, 99)
_WIDER = {"same maker": 1.3, "other maker": 2.5}
"""How much wider the interval is, in logarithms, on a chip with no measured run. A judgement."""
_FULL_SHARE = 0.85
"""Of the KV cache. From there on, it is what limits the batch."""
_COLLECTIVES = ("all_reduce", "communication", "dispatch", "combine", "waiting")


class Prediction(TypedDict):
    devices: int
    fits: bool
    predicted_ttft_ms: float
    predicted_tpot_ms: float | None
    tpot_low_ms: float | None
    tpot_high_ms: float | None
    output_tokens_per_s: float
    tokens_per_s_per_device: float
    bound: str
    reason: str | None
    ttft_p50_ms: float
    ttft_p90_ms: float
    ttft_p99_ms: float
    tpot_p50_ms: float | None
    tpot_p90_ms: float | None
    tpot_p99_ms: float | None
    predicted_e2e_ms: float
    weight_bytes: int
    kv_bytes: int
    served_kv_dtype: str | None
    preemptions: int


class ModuleStep(TypedDict):
    """One module in the mean step of a phase."""

    phase: str
    module: str
    predicted_us: float
    limit_us: float | None
    share: float
    steps: int
    prefill_tokens: float
    decode_tokens: float


def prediction(simulation: Simulation, catalogue: Catalogue) -> Prediction:
    case, replica = simulation.case, simulation.replica
    fitted = catalogue.fitted_for(replica.chip)
    constants = catalogue.constants(case)
    parts = [latencies(simulation, served, constants) for served in simulation.served]
    times = joined(parts)
    weights, tpots_us = times.tpot
    tpot_ms = float(weights @ tpots_us / weights.sum() / 1e3) if len(weights) else None
    widening, doubt = _widening(replica.chip, fitted)
    tokens_per_s = _tokens_per_s(simulation, parts)
    ttfts = [percentile(times.weights, times.ttft_us, p / 100) / 1e3 for p in _PERCENTILES]
    tpots = [tpot_ms and percentile(weights, tpots_us, p / 100) / 1e3 for p in _PERCENTILES]
    notes = dict.fromkeys((*simulation.notes, *_notes(simulation), *doubt))
    return Prediction(
        devices=case.devices,
        fits=simulation.fits and not simulation.lacks_room,
        predicted_ttft_ms=times.mean(times.ttft_us) / 1e3,
        predicted_tpot_ms=tpot_ms,
        tpot_low_ms=tpot_ms and tpot_ms * fitted.tpot_low_factor**widening,
        tpot_high_ms=tpot_ms and tpot_ms * fitted.tpot_high_factor**widening,
        output_tokens_per_s=tokens_per_s,
        tokens_per_s_per_device=tokens_per_s / case.devices,
        bound=_bound(simulation, constants),
        reason=" ".join(notes) or None,
        ttft_p50_ms=ttfts[0],
        ttft_p90_ms=ttfts[1],
        ttft_p99_ms=ttfts[2],
        tpot_p50_ms=tpots[0],
        tpot_p90_ms=tpots[1],
        tpot_p99_ms=tpots[2],
        predicted_e2e_ms=times.mean(times.ttft_us + times.decoding_us) / 1e3,
        weight_bytes=round(replica.fullest.weight_bytes),
        kv_bytes=round(simulation.peak_kv_bytes),
        served_kv_dtype=replica.kv_dtype,
        preemptions=sum(each.scheduler.preemptions for each in simulation.served),
    )


def _tokens_per_s(simulation: Simulation, parts: Sequence[Latencies]) -> float:
    case = simulation.case
    flights = [flight for served in simulation.served for flight in served.scheduler.finished]
    if simulation.arrivals:
        span_us = max(f.end_us for f in flights) - min(f.arrival_us for f in flights)
        return 1e6 * sum(each.output_tokens for each in simulation.arrivals) / span_us
    if case.concurrency:
        return 1e6 * sum(
            served.groups
            * served.clients
            * own.mean(own.output_tokens)
            / own.mean(own.ttft_us + own.decoding_us)
            for served, own in zip(simulation.served, parts, strict=True)
        )
    return (case.output_len or 0) * min(case.rate or 0, simulation.capacity_per_s)


def _notes(simulation: Simulation) -> Iterator[str]:
    case, model = simulation.case, simulation.replica.stages[0]
    if simulation.lacks_room:
        most = max(int(simulation.held_requests), 1) * simulation.groups
        yield f"The KV cache holds only about {most:,} of the requests at full length; others wait."
    elif any(each.scheduler.short_of_slots for each in simulation.served):
        places = case.max_batch_size or simulation.policy.max_batch_size * simulation.batches
        yield f"Requests wait for one of {places:,} places in the batch."
    yield from _prefix_note(simulation)
    yield from _capacity_note(simulation)
    yield from _groups_note(simulation)
    if model.context_tokens and simulation.length > model.context_tokens:
        yield f"Requests are longer than the model's context of {model.context_tokens:,} tokens."
    if model.layout.devices > 1 and simulation.replica.chip.link_gb_per_s is None:
        yield "The chip's link is not known, so communication is not counted."
    if case.precision and (dtype := simulation.replica.widened_dtype):
        yield f"The chip cannot multiply in {dtype}, so the weights are only stored in it."
    if model.judged_by_fields:
        yield "The model's family is not a known one, so it was read by its fields."


def _prefix_note(simulation: Simulation) -> Iterator[str]:
    hits = simulation.case.prefix_hit or any(each.cached_tokens for each in simulation.arrivals)
    peak_tokens = max(each.scheduler.peak_kv_tokens for each in simulation.served)
    full = peak_tokens > _FULL_SHARE * simulation.policy.kv_tokens
    if hits and (full or simulation.lacks_room or not simulation.fits):
        yield "Each request is taken to hold its own cached prefix. If they share one, more fit."


def _capacity_note(simulation: Simulation) -> Iterator[str]:
    rate, capacity = simulation.case.rate or 0, simulation.capacity_per_s
    served = f"{capacity:,.0f}" if capacity >= 1000 else f"{capacity:.3g}"
    if rate >= capacity:
        yield f"It serves only {served} requests a second, so TTFT grows without end."
    elif rate > STEADY_SHARE * capacity:
        yield (
            f"The rate is over {STEADY_SHARE:.0%} of the {served} requests a second that it can "
            "serve, so under a lasting load TTFT may be much longer."
        )


def _groups_note(simulation: Simulation) -> Iterator[str]:
    case, pool = simulation.case, simulation.prefill_replica
    peers = (pool or simulation.replica).terms.peers
    replicas = (case.prefill_replicas or 1) if pool else case.replicas
    clients = 0 if simulation.arrivals else case.concurrency or 0
    if peers == 1 or clients >= peers * replicas:
        return
    if pool or clients:
        yield (
            "The data-parallel groups are costed as if all read their prompts in the same steps. "
            "Under this load they do not, so TTFT may be much shorter."
        )
    else:
        yield (
            "Each prompt stalls all data-parallel groups. A server that holds prompts back until "
            "several groups have one has a shorter TPOT and a longer TTFT."
        )


def _widening(chip: Chip, fitted: Fitted) -> tuple[float, list[str]]:
    if chip.name in fitted.chips:
        return 1, []
    note = f"No serving run on {chip.name} was measured, so the interval is wider"
    if is_nvidia(chip):
        return _WIDER["same maker"], [f"{note}."]
    return _WIDER["other maker"], [f"{note}, and unchecked. `inferprof calibrate` fits your runs."]


def _bound(simulation: Simulation, constants: Constants) -> str:
    """What takes most of the time in the kind of step that requests spend most of theirs in."""
    runs = [run for served in simulation.served for run in served.scheduler.runs]
    terms = simulation.replica.terms
    if not runs:
        return "compute"  # a prefill pool did all the work
    spent_us = np.array([run.steps * run.step_us for run in runs])
    reads = np.array([run.prefill.tokens for run in runs]) > 0
    longer = reads if spent_us[reads].sum() >= spent_us[~reads].sum() else ~reads
    run = runs[np.argmax(spent_us * longer)]
    tokens = run.decodes * (simulation.policy.draft_tokens + 1)
    batch = Batch(run.prefill, Requests.alike(run.decodes, tokens, max(run.kv_tokens, tokens)))
    if run.step_us <= total_us([terms.eager(batch)], constants):
        return HOST
    bounds = {
        each.module: each.work(batch, terms.chip).limit(terms.chip).bound
        for stage in terms.stages
        for each in stage.operators
    }
    spent: dict[str, float] = defaultdict(float)
    for term in terms.whole(batch, 0, run.mean_tokens):
        kind: str = bounds.get(term.module, HOST if term.module == HOST else "latency")
        if term.module in _COLLECTIVES:
            kind = "communication"
        elif term.constant.endswith("latency_factor"):
            kind = "latency"
        spent[kind] += total_us([term], constants)
    return max(spent, key=spent.__getitem__)


def explanation(simulation: Simulation, catalogue: Catalogue) -> list[ModuleStep]:
    replica, case = simulation.replica, simulation.case
    constants = catalogue.constants(case)
    by_phase = defaultdict(list)
    for served in simulation.served:
        share, flights = served.groups / simulation.groups, served.scheduler.finished
        if reader := simulation.prefill_replica:
            prompt = round(fmean(each.input_tokens for each in flights))
            new = max(prompt - int(case.prefix_hit * prompt), 1)
            alone = Batch(Requests.alike(1, new, prompt))
            by_phase["prefill"].append((reader.terms, alone, 0, share * len(flights)))
        for batch, steps, _, _, mean_tokens in typical_steps(simulation, served):
            by_phase[batch.phase].append((replica.terms, batch, mean_tokens, share * steps))
    rows = []
    for phase, typical in sorted(by_phase.items()):
        count = sum(steps for *_, steps in typical)
        spent: dict[str, float] = defaultdict(float)
        limits: dict[str, float] = defaultdict(float)
        sizes: dict[str, float] = defaultdict(float)
        for terms, batch, mean_tokens, steps in typical:
            own, share = terms.whole(batch, case.draft_tokens, mean_tokens), steps / count
            for term in own:
                spent[term.module] += share * total_us([term], constants)
                # Skewed routing reads fewer experts, which lowers their limit too.
                if term.constant in (LIMIT, "routing_skew_share"):
                    limits[term.module] += share * total_us([term], constants)
            launching_us = total_us([terms.eager(batch)], constants) - total_us(own, constants)
            spent[HOST] += share * max(launching_us, 0)
            sizes["prefill"] += share * batch.prefill.tokens
            sizes["decode"] += share * batch.decode.tokens
        rows += [
            ModuleStep(
                phase=phase,
                module=module,
                predicted_us=time_us,
                limit_us=limits.get(module),
                share=time_us / sum(spent.values()),
                steps=round(count),
                prefill_tokens=sizes["prefill"],
                decode_tokens=sizes["decode"],
            )
            for module, time_us in Counter(spent).most_common()
        ]
    return rows
