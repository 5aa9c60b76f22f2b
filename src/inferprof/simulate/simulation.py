"""Sets a case's deployment up as far as it can run, and serves its load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, gcd, inf
from typing import Any

from inferprof.errors import InputError
from inferprof.simulate.capacity import saturated_per_s
from inferprof.simulate.case import Arrival, Case
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.loads import Dispatcher, ServedGroup, batches_in_flight
from inferprof.simulate.prefill_pool import PrefillPool
from inferprof.simulate.scheduler import Policy
from inferprof.simulate.server_limits import split_blocks

AS_IF_ROOM = "; this is as if there were room."
_MOST_PEERS = 256
"""Groups that are simulated in step. Any further ones are taken to add no stall."""


@dataclass
class Simulation:
    """A group is a data-parallel one or, in a pipeline, one of its batches in flight."""

    case: Case
    replica: Replica
    prefill_replica: Replica | None
    policy: Policy
    served: list[ServedGroup]
    batches: int
    """In flight in one pipeline."""
    fits: bool
    notes: list[str]
    arrivals: Sequence[Arrival]
    """Those of a capture."""
    length: int
    """Of the longest request."""
    capacity_per_s: float
    """The requests that the whole deployment can end. It may be infinite if no rate comes near."""

    @property
    def groups(self) -> int:
        return sum(each.groups for each in self.served)

    @property
    def held_requests(self) -> float:
        """How many of the longest requests one group's KV cache holds."""
        return self.policy.kv_tokens / (self.length + self.policy.request_tokens)

    @property
    def lacks_room(self) -> bool:
        """Requests waited for the KV cache, or it could not hold one of each client."""
        clients = min(max(each.clients for each in self.served), self.policy.max_batch_size)
        return clients > self.held_requests or any(s.scheduler.short_of_kv for s in self.served)

    @property
    def peak_kv_bytes(self) -> float:
        """On one device."""
        peak_tokens = max(each.scheduler.peak_kv_tokens for each in self.served)
        requests = peak_tokens / (self.length + self.policy.request_tokens)
        return requests * self.replica.kv_bytes(self.length) * self.batches


def simulate(case: Case, catalogue: Catalogue, arrivals: Sequence[Arrival] = ()) -> Simulation:
    simulation, dispatcher = _set_up(case, catalogue, arrivals)
    simulation.served = dispatcher.serve(arrivals, simulation.capacity_per_s)
    return simulation


def capacity_per_s(case: Case, catalogue: Catalogue) -> float:
    """That of the case's `Simulation`, without serving its load."""
    return _set_up(case, catalogue, ())[0].capacity_per_s


def _set_up(
    case: Case, catalogue: Catalogue, arrivals: Sequence[Arrival]
) -> tuple[Simulation, Dispatcher]:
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
    kv_tokens, request_tokens = replica.room(length, catalogue.memory_share(case, replica))
    pipelines, at_once = replica.layout.dp * case.replicas, len(arrivals) or case.concurrency
    filled = ceil(at_once / pipelines) if at_once else inf
    most = min(replica.layout.pp, filled, kv_tokens / (length + request_tokens))
    batches, places = batches_in_flight(most, case.max_batch_size or framework.max_batch_size)
    policy = Policy(
        max_batch_size=places,
        max_step_tokens=case.max_step_tokens or framework.max_step_tokens,
        kv_tokens=kv_tokens / batches,
        request_tokens=request_tokens,
        prefill_first=framework.prefill_first,
        reserves_output=framework.reserves_output,
        draft_tokens=case.draft_tokens,
        tokens_per_decode=case.tokens_per_decode,
    )
    reader = catalogue.reader(case, replica.kv_dtype)
    for each in filter(None, (replica, reader)):
        notes += _too_large(each, length, catalogue.memory_share(case, each))
        changes += filter(None, [split_blocks(case, each, catalogue)])
    timer = catalogue.timer(replica, case, case.draft_tokens)
    pool = partial(PrefillPool, reader, replica, case, catalogue) if reader else None
    groups = min(pipelines * batches, at_once or pipelines * batches)
    peers = 1 if pool else min(replica.terms.peers, _MOST_PEERS)
    capacity = inf
    if case.rate and not arrivals:
        capacity = groups * saturated_per_s(case, policy, timer, peers, case.rate / groups)
        capacity = min(capacity, pool(1).capacity_per_s(case)) if pool else capacity
    fits, notes = not notes, notes + changes
    return (
        Simulation(
            case, replica, reader, policy, [], batches, fits, notes, arrivals, length, capacity
        ),
        Dispatcher(case, policy, timer, groups, peers, pool),
    )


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
    clients = ceil((case.concurrency or 1) / (case.dp * case.replicas))
    needed = min(clients, case.max_batch_size or clients) if replica.is_quantised else 1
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
