"""What a model adds to the reading of kernels, and the places where that can make a difference.

Most kernels are read alike with any model or none, so one reading mostly serves all targets.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inferprof.limits.model import Model
from inferprof.limits.model.architecture import Linear
from inferprof.views.modules.hints import ALL_HINTS, Hints
from inferprof.views.modules.names import CODES

Sizes = tuple[int, int]
"""A matmul's K and N."""


class Advice(NamedTuple):
    hints: Hints
    layers: int | None
    by_sizes: Mapping[Sizes, int]
    """The code of the one module that has these sizes."""


def advice_of(model: Model | None) -> Advice:
    if model is None:
        return Advice(Hints(), None, {})
    modules = defaultdict(set)
    for operator in model.operators:
        if isinstance(operator, Linear) and operator.module in CODES:
            modules[operator.inputs, operator.outputs].add(operator.module)
    has = {operator.module for operator in model.operators}
    hints = Hints(
        latent="kv_a_proj_with_mqa" in has,
        expands="kv_b_proj" in has or "kv_a_proj_with_mqa" not in has,
        one_part_to_a_layer=any(layer.feed_forward is None for layer in model.layers),
    )
    only = {sizes: CODES[min(names)] for sizes, names in modules.items() if len(names) == 1}
    return Advice(hints, len(model.layers), only)


class LateStep(NamedTuple):
    """One whose start is not recorded. Its last layer is the model's last."""

    layers: int
    most_layers: int
    """Of it and the steps after it."""

    def missing(self, model_layers: int | None = None) -> int:
        return max((model_layers or self.most_layers) - self.layers, 0)


@dataclass
class Doubts:
    """All that a reading of one rank's kernels has asked of its advice."""

    alike: set[Hints] = field(default_factory=lambda: set(ALL_HINTS))
    """The hints that give every step these same labels."""
    late_steps: set[LateStep] = field(default_factory=set)
    """Those with no whole step beside them, which only the model's count of layers numbers."""
    matmuls: set[tuple[Sizes, int]] = field(default_factory=set)
    """Those that their sizes may move, with the module that their place gave them."""

    def settled_by(self, advice: Advice) -> object:
        """Equal for two pieces of advice only if the kernels are read alike with both.

        The advice's hints must be among `alike`.
        """
        return (
            sorted(map(repr, self.alike)),
            [each.missing(advice.layers) for each in sorted(self.late_steps)],
            [(*each, advice.by_sizes.get(*each)) for each in sorted(self.matmuls)],
        )
