"""The traffic of a layer's small modules. A step's limit leaves them out, as they can be fused."""

from collections import defaultdict
from typing import NamedTuple

from inferprof.limits.model.architecture import Attention, Batch, Linear, Model, served_by

_ACTIVATION_BYTES = 2
_GATED = ("gate_up_proj", "shared_gate_up_proj", "experts_gate_up_proj")


class Traffic(NamedTuple):
    """Of one module over all layers, if each of its kernels reads and writes its data once."""

    layers: int = 0
    kernels: int = 0
    moved_bytes: float = 0

    def plus(self, layers: int, kernels: int, moved_bytes: float) -> "Traffic":
        return Traffic(self.layers + layers, self.kernels + kernels, self.moved_bytes + moved_bytes)


def small_traffic(model: Model, batch: Batch, mean: Batch) -> dict[str, Traffic]:
    """By module: `norm`, `rope`, `kv_cache` and `activation`. `mean` is as in `served_by`."""
    norms = sum(bool(layer.mixer) + bool(layer.feed_forward) for layer in model.layers)
    row_bytes = batch.tokens * model.hidden * _ACTIVATION_BYTES
    found: dict[str, Traffic] = defaultdict(Traffic)
    found["norm"] = Traffic(len(model.layers), norms, norms * 2 * row_bytes)
    for operator, layers in model.operators.items():
        if isinstance(operator, Attention) and operator.module == "attention":
            cached_bytes = layers * batch.tokens * operator.token_bytes
            # The keys are half of what is cached, and the least that is rotated.
            found["rope"] = found["rope"].plus(layers, layers, cached_bytes * _rotated(model))
            found["kv_cache"] = found["kv_cache"].plus(layers, layers, 2 * cached_bytes)
        elif isinstance(operator, Linear) and operator.module in _GATED:
            rows = operator.rows(served_by(operator, batch, mean))
            moved_bytes = 1.5 * layers * rows * operator.outputs * _ACTIVATION_BYTES
            beside_experts = operator.module == "shared_gate_up_proj"
            own_layers = 0 if beside_experts else layers
            found["activation"] = found["activation"].plus(own_layers, layers, moved_bytes)
    return dict(found)


def _rotated(model: Model) -> float:
    """Reading and writing the keys, as a share of the cached bytes. Little of a latent turns."""
    return 0.2 if any(each.module == "kv_b_proj" for each in model.operators) else 1
