"""The model's costs of a step, by the modules that the step has kernels of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.limits.model import Model
from inferprof.limits.model.architecture import Linear
from inferprof.limits.model.module_costs import ModuleCost
from inferprof.views import Views, cached_per_reading
from inferprof.views.modules.held import Held, Modules, held_by_steps
from inferprof.views.modules.names import OTHER
from inferprof.views.steps.batch_arrays import StepBatches
from inferprof.views.steps.costs import costed_steps, summed
from inferprof.views.target.model import served_models

_KEYS = "kv_a_proj_with_mqa"
_LATENT_HOSTS = ("q_a_proj", "qkv_proj")
_HOSTS = dict.fromkeys((*_LATENT_HOSTS, "q_b_proj", _KEYS, "kv_b_proj"), _LATENT_HOSTS)
# These may have kernels though some of their matrices are multiplied elsewhere.
_DIVISIBLE = (_KEYS, "experts_other", "router", "indexer", "linear_attention")
_ABSENT = Held(0, 0)


def module_costs(views: Views) -> Iterator[dict[str, Any]]:
    for steps, costs in costed_steps(views):
        model = served_models(views).by_rank[int(steps.rank[0])]
        operators = list(model.operators)
        for (host, numbers), places in _hosting(views, steps, costs).items():
            hosted = [costs[number] for number in numbers]
            own = [cost for cost in hosted if cost.module == host]
            # A layer may have several operators of one module, as a gate beside Q, K and V.
            done = {operators[cost.operator] for cost in own if cost.operator is not None}
            having = sum(not done.isdisjoint(layer.operators) for layer in model.layers)
            yield summed(steps, hosted, np.concatenate(places)) | {
                "module": host,
                "model_layers": max(having, *(cost.layers for cost in own)) if own else None,
                "in_step_limit": any(cost.kernel_class for cost in hosted),
            }


def moved_operators(views: Views) -> Iterator[tuple[int, int, list[int]]]:
    """A rank, an operator, and steps in which its module has kernels that do not do its work."""
    for steps, costs in costed_steps(views):
        for (host, numbers), parts in _hosting(views, steps, costs).items():
            at = np.concatenate(parts)
            for number, cost in enumerate(costs):
                if cost.module == host and cost.operator is not None and number not in numbers:
                    for rank in np.unique(steps.rank[at]).tolist():
                        yield rank, cost.operator, steps.step[at[steps.rank[at] == rank]].tolist()


def _hosting(
    views: Views, steps: StepBatches, costs: Sequence[ModuleCost]
) -> dict[tuple[str, tuple[int, ...]], list[Integers]]:
    """The places of the steps in which a module does the work of these of the costs."""
    (found, held), hosting = modules_of_steps(views), defaultdict(list)
    model = served_models(views).by_rank[int(steps.rank[0])]
    own, places = steps.among(found)
    kinds = found["kind"][places]
    for kind in np.unique(kinds).tolist():
        hosts = _hosts(model, costs, held[kind])
        for host in dict.fromkeys(filter(None, hosts)):
            numbers = tuple(number for number, each in enumerate(hosts) if each == host)
            hosting[host, numbers].append(own[kinds == kind])
    return hosting


def _hosts(model: Model, costs: Sequence[ModuleCost], held: Modules) -> list[str | None]:
    """None where the kernels do not tell, so that each module's limit stays a lower bound."""
    hosts, operators = [_host(cost.module, held) for cost in costs], list(model.operators)
    matrices: dict[str, dict[Linear, int]] = defaultdict(dict)
    for at, cost in enumerate(costs):
        if cost.operator is not None and cost.module in _DIVISIBLE and cost.module in held:
            operator = operators[cost.operator]
            if operator.name == "kv_proj" and _keys_join_query(held, cost.layers):
                hosts[at] = "q_a_proj"
            elif isinstance(operator, Linear):
                matrices[cost.module][operator] = at
    for module, own in matrices.items():
        # With too few matmuls for all its matrices, a module surely does only the smallest.
        having = sum(any(each in own for each in layer.operators) for layer in model.layers)
        seen = max(min(held[module].layers, having), 1)
        lacking = Fraction(-held[module].matmuls)
        for operator in sorted(own, key=lambda each: each.matrix_bytes):
            lacking += (wanted := Fraction(model.operators[operator] * seen, having))
            # The recording may begin or end within a layer.
            is_own = lacking <= len(own) and 2 * lacking < wanted
            hosts[own[operator]] = module if is_own else None
    return hosts


def _keys_join_query(held: Modules, layers: int) -> bool:
    """Layers with no compressor then have no kernel for keys. A cut step may lack one anyway."""
    return held[_KEYS].layers + 1 < layers <= held.get("q_a_proj", _ABSENT).layers


def _host(module: str, held: Modules) -> str | None:
    others = _HOSTS.get(module, ())
    if module.startswith(("shared_", "experts_")) and module != "experts_other":
        others = (module.replace("shared", "experts"), "experts_gate_up_proj")
    host = next((name for name in (module, *others) if name in held), None)
    if host and host != module and module.startswith("shared_"):
        # The shared expert may as well be among the matmuls that have no place.
        return None if held.get(OTHER, _ABSENT).matmuls >= max(held[host].layers, 1) else host
    return host


@cached_per_reading
def modules_of_steps(views: Views) -> tuple[dict[str, Integers], list[Modules]]:
    return held_by_steps(views)
