"""The model's costs of a step, by the modules that the step has kernels of."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.limits.model.module_costs import ModuleCost
from inferprof.views import Views, cached_per_reading
from inferprof.views.modules.names import CODE_OF_MODULE, CODES
from inferprof.views.steps.batch_arrays import StepBatches
from inferprof.views.steps.costs import costed_steps, summed
from inferprof.views.target.model import served_models

_LATENT_HOSTS = ("q_a_proj", "qkv_proj")
_HOSTS = dict.fromkeys(
    (*_LATENT_HOSTS, "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"), _LATENT_HOSTS
)


def module_costs(views: Views) -> Iterator[dict[str, Any]]:
    for steps, costs in costed_steps(views):
        # A layer may have several operators of one module, as a gate beside Q, K and V.
        layers = served_models(views).by_rank[int(steps.rank[0])].layers
        having = Counter(name for each in layers for name in {o.module for o in each.operators})
        for (host, numbers), places in _hosting(views, steps, costs).items():
            hosted = [costs[number] for number in numbers]
            own = [cost.layers for cost in hosted if cost.module == host]
            yield summed(steps, hosted, np.concatenate(places)) | {
                "module": host,
                "model_layers": max(having[host], *own) if own else None,
                "in_step_limit": any(cost.kernel_class for cost in hosted),
            }


def _hosting(
    views: Views, steps: StepBatches, costs: Sequence[ModuleCost]
) -> dict[tuple[str, tuple[int, ...]], list[Integers]]:
    """The places of the steps in which a module does the work of these of the costs."""
    found, hosting = modules_of_steps(views), defaultdict(list)
    own, places = steps.among(found)
    sets = found["modules"][places]
    for bits in np.unique(sets).tolist():
        present = [name for name, code in CODES.items() if bits >> code & 1]
        hosts = [_host(cost.module, present) for cost in costs]
        for host in dict.fromkeys(filter(None, hosts)):
            numbers = tuple(number for number, each in enumerate(hosts) if each == host)
            hosting[host, numbers].append(own[sets == bits])
    return hosting


def _host(module: str, present: Collection[str]) -> str | None:
    others = _HOSTS.get(module, ())
    if module.startswith(("shared_", "experts_")):
        others = (module.replace("shared", "experts"), "experts_gate_up_proj")
    return next((name for name in (module, *others) if name in present), None)


@cached_per_reading
def modules_of_steps(views: Views) -> Mapping[str, NDArray[Any]]:
    """`modules` has a bit for each one's code."""
    return views.arrays(
        f"""SELECT rank, step, bit_or(1::BIGINT << {CODE_OF_MODULE}) AS modules
        FROM module_times WHERE step NOT NULL GROUP BY rank, step"""
    )
