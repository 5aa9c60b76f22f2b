"""Layers in which the profiler put durations under the wrong kernels' names.

Some ROCm profilers do that in graph replays. The names then still form layers, but a "norm" takes
as long as a matmul and the matmul as little as a norm, while the step's other layers are sound.
"""

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags, Narrow
from inferprof.views.modules.names import CODES, EXPERTS, MODULES
from inferprof.views.modules.numbering import FEWEST_ALIKE

_IS_SMALL = np.isin(MODULES, ("norm", "rope", "kv_cache"))
_MIXES = np.isin(MODULES, ("qkv_proj", "attention", "linear_attention", "o_proj"))
# These multiply the same shapes in all layers with one kind of mixer, so they take the same time.
_STEADY = ("qkv_proj", "q_b_proj", "o_proj", "gate_up_proj", "down_proj")
_MATMULS = (*_STEADY, *EXPERTS)
_IS_MATMUL = np.isin(MODULES, _MATMULS)
_FACTOR = 3


def misnamed(
    step: Integers, layer: NDArray[np.int16], module: NDArray[np.uint8], duration_ns: Narrow
) -> Flags:
    """For each kernel, whether it is in such a layer. Steps are numbered from 0, in order."""
    kernels = _Kernels(step, layer, module, duration_ns)
    if not (_may_be_misnamed(kernels) and _may_be_misnamed(kernels := _with_whole_blocks(kernels))):
        return np.zeros(len(step), bool)
    small_ns, swollen = _longest_small(kernels)
    is_recurrent = kernels.holding(module == CODES["linear_attention"])
    wrong = np.zeros_like(swollen)
    is_matmul = _IS_MATMUL.take(module) & (layer >= 0)
    (cells, matmul_ns), codes = kernels.among(is_matmul), module[is_matmul]
    for name in _MATMULS:
        if not len(own := np.flatnonzero(codes == CODES[name])):
            continue
        all_ns = np.bincount(cells[own], matmul_ns[own], wrong.size).reshape(wrong.shape)
        for own_ns in (all_ns * is_recurrent, all_ns * ~is_recurrent):
            usual_ns = np.sort(own_ns)[:, [-FEWEST_ALIKE]]
            is_short = (own_ns > 0) & (_FACTOR * own_ns < usual_ns) & (own_ns < small_ns)
            # Experts that get no tokens are short too, but no small kernel then has their time.
            wrong |= swollen & is_short & (name in _STEADY or _FACTOR * small_ns > usual_ns)
    wrong &= wrong.sum(axis=1, keepdims=True) >= FEWEST_ALIKE
    if not wrong.any():
        return np.zeros(len(step), bool)
    # The names go astray, and come right again, somewhere within the neighbouring layers.
    doubted = wrong.copy()
    doubted[:, 1:] |= wrong[:, :-1]
    doubted[:, :-1] |= wrong[:, 1:]
    # A shift lasts from layer to layer, also where no matmul is short enough to prove it.
    doubted = _spread(doubted, swollen)
    doubted = np.where(doubted.all(axis=1, keepdims=True), _spread(wrong, swollen), doubted)
    found: Flags = doubted[step, kernels.layer] & (layer >= 0)
    return found


def _spread(found: Flags, over: Flags) -> Flags:
    """Those `found`, and each run of layers in `over` that touches one of them."""
    joins = found | over
    begins = ~joins
    begins[..., 0] = True
    runs = begins.cumsum().reshape(joins.shape)
    return joins & np.isin(runs, runs[found])


class _Kernels:
    """In a grid of steps by layers."""

    def __init__(
        self, step: Integers, layer: Narrow, module: NDArray[np.uint8], duration_ns: Narrow
    ) -> None:
        self.step, self.layer, self.module, self.duration_ns = step, layer, module, duration_ns
        self.shape = (int(step[-1]) + 1, int(layer.max()) + 1)

    def among(self, chosen: Flags) -> tuple[Integers, Integers]:
        """The cells and durations of those in the layers."""
        at = np.flatnonzero(chosen & (self.layer >= 0))
        cells = self.step.take(at) * self.shape[1] + self.layer.take(at)
        return cells, self.duration_ns.take(at).astype(np.int64)

    def holding(self, chosen: Flags) -> Flags:
        found = np.zeros(self.shape, bool)
        found.ravel()[self.among(chosen)[0]] = True
        return found


def _may_be_misnamed(kernels: _Kernels) -> bool:
    has_enough = kernels.shape[1] >= 2 * FEWEST_ALIKE
    return has_enough and _longest_small(kernels)[1].sum(axis=1).max() >= FEWEST_ALIKE


def _longest_small(kernels: _Kernels) -> tuple[Integers, Flags]:
    """By cell: its time, and whether that is far above the step's usual one."""
    small_ns = np.zeros(kernels.shape, np.int64)
    np.maximum.at(small_ns.ravel(), *kernels.among(_IS_SMALL.take(kernels.module)))
    usual_ns = np.sort(np.where(small_ns > 0, small_ns, np.inf))[:, [FEWEST_ALIKE - 1]]
    return small_ns, small_ns > _FACTOR * usual_ns


def _with_whole_blocks(kernels: _Kernels) -> _Kernels:
    """A feed-forward part that is a layer of its own is too short to judge, and joins its mixer."""
    step, layer, mixes = kernels.step, kernels.layer, kernels.holding(_MIXES.take(kernels.module))
    block = np.where(layer < 0, layer, np.maximum(mixes.cumsum(axis=1) - 1, 0)[step, layer])
    return _Kernels(step, block, kernels.module, kernels.duration_ns)


def recount(step: Integers, layer: NDArray[np.int16], wrong: Flags) -> None:
    """Names that go astray skip or repeat a layer's attention, so kernels are counted instead.

    The pieces of a torn layer may reach beyond those that are `wrong`, and are added to them.
    """
    for number in np.unique(step[wrong]):
        own = slice(*np.searchsorted(step, (number, number + 1)))
        layers = layer[own]
        sizes = np.bincount(layers[layers >= 0])
        is_wrong = np.zeros(len(sizes), bool)
        is_wrong[layers[wrong[own]]] = True
        is_sound = ~is_wrong & (sizes > 0)
        is_rare = np.bincount(sizes, is_sound)[sizes] == 1
        if (is_sound & ~is_rare).any():
            is_wrong = _spread(is_wrong, is_sound & is_rare)
        if not len(sound := sizes[is_sound & ~is_wrong]):
            continue
        found = np.flatnonzero(is_wrong)
        for stretch in reversed(np.split(found, np.flatnonzero(np.diff(found) > 1) + 1)):
            at = np.flatnonzero((layers >= stretch[0]) & (layers <= stretch[-1]))
            wrong[own][at], held = True, sizes[stretch]
            # A model may have layers of several sizes, and only the odd ones were mixed up.
            if len(odd := held[~np.isin(held, sound) & (np.bincount(held)[held] < FEWEST_ALIKE)]):
                more = max(round(odd.sum() / sound.mean()), 1) - len(odd)
                layers[layers > stretch[-1]] += more
                layers[at] = stretch[0] + np.arange(len(at)) * (len(stretch) + more) // len(at)
