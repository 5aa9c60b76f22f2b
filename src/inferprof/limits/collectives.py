"""What a collective costs on a chip's links, and which collectives a model's step has.

`size_bytes` is the whole buffer, as nccl-tests counts it: the result of an all-gather, the input of
a reduce-scatter, and all that one rank has to give in an all-to-all, dispatch or combine. `span` is
the number of neighbouring devices over which the group's ranks are spread, if it is more than they.
"""

from collections import Counter
from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from inferprof.limits.chips import Chip
from inferprof.limits.chips.chip import LinkReach
from inferprof.limits.dtypes import BITS, element_bytes
from inferprof.limits.model.architecture import Batch, Layer, Linear, Model

USUAL_NODE_SIZE = 8
USUAL_NETWORK_GB_PER_S = 50
GRAPH_ALL_REDUCE = "graph_all_reduce"
"""A serving engine's own kernel. The other keys of `Chip.collectives` are the vendor's library."""

_EXCHANGES = ("all_to_all", "dispatch", "combine")
_WHOLE_BUFFER = ("send_recv", "broadcast", "other")
# Estimates, for links that nobody has measured.
_USUAL_LINK = LinkReach(latency_us=7, rank_us=1, efficiency=0.75, ramp_us=5)
_USUAL_NETWORK = LinkReach(latency_us=10, rank_us=2, efficiency=0.85, ramp_us=5)


class Collective(NamedTuple):
    module: str
    operation: str
    group_size: int
    size_bytes: float
    calls: int = 1
    """In one step."""
    span: int | None = None

    def limit_us(self, chip: Chip) -> float | None:
        """Of one call."""
        return limit_us(self.operation, self.size_bytes, self.group_size, chip, self.span)

    def reachable_us(self, chip: Chip) -> float | None:
        """Of one call."""
        return reachable_us(self.operation, self.size_bytes, self.group_size, chip, self.span)


def bus_bytes(operation: str, size_bytes: float, group_size: int) -> float:
    """What each rank must send. Over the time, it is the bus bandwidth."""
    if operation in _WHOLE_BUFFER:
        return size_bytes
    passes = 2 if operation == "all_reduce" else 1
    return passes * size_bytes * (group_size - 1) / group_size if group_size > 1 else 0


def limit_us(
    operation: str, size_bytes: float, group_size: int, chip: Chip, span: int | None = None
) -> float | None:
    """The bytes at the full rate of the slower link. None if the chip's link is unknown."""
    legs = _legs(operation, size_bytes, group_size, chip, span)
    return None if legs is None else max((leg.wire_us for leg in legs), default=0.0)


def reachable_us(
    operation: str, size_bytes: float, group_size: int, chip: Chip, span: int | None = None
) -> float | None:
    """What the best measured library takes when all ranks arrive together."""
    if (legs := _legs(operation, size_bytes, group_size, chip, span)) is None:
        return None
    keys = ["all_to_all" if operation in (*_EXCHANGES, *_WHOLE_BUFFER) else operation]
    if operation == "all_reduce" and len(legs) == 1:
        keys.append(GRAPH_ALL_REDUCE)
    within = [chip.collectives[key] for key in keys if key in chip.collectives] or [_USUAL_LINK]
    times_us = [
        min(leg.time_us(reach) for reach in ([_USUAL_NETWORK] if leg.between_nodes else within))
        for leg in legs
    ]
    # An exchange uses both links at once. The others go through one and then the other.
    return max(times_us, default=0.0) if operation in _EXCHANGES else sum(times_us)


class Leg(NamedTuple):
    """The part of a collective that uses one kind of link."""

    ranks: int
    sent_bytes: float
    gb_per_s: float
    between_nodes: bool = False

    @property
    def wire_us(self) -> float:
        return self.sent_bytes / self.gb_per_s / 1e3

    def time_us(self, reach: LinkReach) -> float:
        # Past a node's worth of ranks, libraries change from rings to trees.
        further_ranks = min(self.ranks, 2 * USUAL_NODE_SIZE) - 2
        ramp_us: float = reach.ramp_us * (self.sent_bytes / 1e6) ** 0.5
        start_us = reach.latency_us + further_ranks * reach.rank_us
        return start_us + ramp_us + self.wire_us / reach.efficiency


def _legs(
    operation: str, size_bytes: float, group_size: int, chip: Chip, span: int | None
) -> list[Leg] | None:
    if chip.link_gb_per_s is None:
        return None
    node_size = chip.node_size or USUAL_NODE_SIZE
    nodes = min(ceil(max(span or 1, group_size) / node_size), group_size)
    local = ceil(group_size / nodes) if nodes > 0 else 0
    if operation in _EXCHANGES and group_size > 1:
        near = size_bytes * (local - 1) / group_size
        far = size_bytes * (group_size - local) / group_size
    else:
        near = bus_bytes(operation, size_bytes, local)
        far = bus_bytes(operation, size_bytes / max(local, 1), nodes)
    legs = []
    if local > 1:
        peers = min(local - 1, 1) if operation == "send_recv" else local - 1
        share = peers / (node_size - 1) if chip.link_topology == "mesh" else 1
        legs.append(Leg(local, near, share * chip.link_gb_per_s))
    if nodes > 1:
        legs.append(Leg(nodes, far, chip.network_gb_per_s or USUAL_NETWORK_GB_PER_S, True))
    return legs


def step_collectives(model: Model, batch: Batch, mean: Batch | None = None) -> list[Collective]:
    """Those of one rank in one step, as vLLM and SGLang arrange them.

    `mean` is the batch of the mean data-parallel group, if the groups differ.
    """
    layout, number_bytes = model.layout, element_bytes(model.activation_dtype)
    hidden_bytes = batch.tokens * model.hidden * number_bytes
    summing = Collective("all_reduce", "all_reduce", layout.tp, hidden_bytes)
    sums = sum(bool(layer.mixer) + bool(layer.feed_forward) for layer in model.layers)
    # The embedding is divided by words, so its rows are summed too.
    calls = Counter({summing: sums + (model.stage == 0)})
    if layout.dp > 1:
        for layer in model.layers:
            calls.update(_to_experts_and_back(model, layer, batch.tokens, (mean or batch).tokens))
    for head in model.operators:
        if isinstance(head, Linear) and head.is_head:
            logits_bytes = batch.sampled_tokens * head.outputs * layout.tp * number_bytes
            calls[Collective("communication", "all_gather", layout.tp, logits_bytes)] += 1
    if model.stage < layout.pp - 1:
        # Each rank of a group passes on its slice of the hidden states and of the residual.
        passed = Collective("communication", "send_recv", 2, 2 * hidden_bytes / layout.tp)
        calls[passed._replace(span=2 * layout.tp * layout.dp)] += 1
    return [each._replace(calls=count) for each, count in calls.items() if each.group_size > 1]


def _to_experts_and_back(
    model: Model, layer: Layer, tokens: int, mean_tokens: float
) -> Iterator[Collective]:
    """With data-parallel attention, a layer's experts serve the tokens of all groups."""
    routed = (each for each in layer.operators if isinstance(each, Linear) and each.experts > 1)
    if (experts := next(routed, None)) is None:
        return
    layout, dtype = model.layout, model.activation_dtype
    if layout.expert_tp > 1:
        all_bytes = layout.dp * mean_tokens * experts.inputs * element_bytes(dtype)
        for operation in ("all_gather", "reduce_scatter"):
            span = layout.tp * layout.dp
            yield Collective("communication", operation, layout.dp, all_bytes, span=span)
        return
    # A token goes once to each rank that has any of its experts. A rank sends its own tokens
    # and receives the mean group's, both at once.
    copies = layout.ep * (1 - (1 - 1 / layout.ep) ** experts.experts_per_token)
    numbers = max(tokens, mean_tokens) / layout.tp * copies * experts.inputs
    sent = min(experts.precision.multiplied, dtype, key=BITS.__getitem__)
    yield Collective("dispatch", "dispatch", layout.ep, numbers * element_bytes(sent))
    yield Collective("combine", "combine", layout.ep, numbers * element_bytes(dtype))
