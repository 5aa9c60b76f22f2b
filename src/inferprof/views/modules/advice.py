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


@dataclass
class Doubts:
    """All that a reading of one rank's kernels has asked of its advice."""

    alike: set[frozenset[Hints]] = field(default_factory=set)
    """As `Labels.alike`."""
    lacks_whole_step: bool = False
    """Then the model's count of layers numbers those of a step whose start is not recorded."""
    matmuls: set[tuple[Sizes, int]] = field(default_factory=set)
    """Those that their sizes may move, with the module that their place gave them."""

    def settled_by(self, advice: Advice) -> object:
        """Equal for two pieces of advice only if the kernels are read alike with both."""
        if any(advice.hints not in each for each in self.alike):
            return advice  # That reading has doubts of its own.
        return (
            self.lacks_whole_step and [advice.layers],
            [(*each, advice.by_sizes.get(*each)) for each in sorted(self.matmuls)],
            sorted(map(repr, ALL_HINTS.intersection(*self.alike))),
        )
