"""Layers in which the profiler put durations under the wrong kernels' names.

Some ROCm profilers do that in graph replays. The names then still form layers, but a "norm" takes
as long as a matmul and the matmul as little as a norm, while the step's other layers are sound.
"""

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Narrow
from inferprof.views.modules.names import CODES, MODULES

_IS_SMALL = np.isin(MODULES, ("norm", "rope", "kv_cache"))
# These multiply the same shapes in every layer, so they take the same time.
_STEADY = [CODES[name] for name in ("qkv_proj", "q_b_proj", "o_proj", "gate_up_proj", "down_proj")]
_FACTOR = 3
_FEWEST_LAYERS = 3


def misnamed(
    step: Integers, layer: NDArray[np.int16], module: NDArray[np.uint8], duration_ns: Narrow
) -> NDArray[np.bool_]:
    """For each kernel, whether it is in such a layer. Steps are numbered from 0, in order."""
    shape = (int(step[-1]) + 1, int(layer.max()) + 1)
    if shape[1] < 2 * _FEWEST_LAYERS:
        return np.zeros(len(step), bool)
    inside = layer >= 0

    def of_kernels(chosen: NDArray[np.bool_]) -> tuple[Integers, Integers]:
        """The cells and durations of those in the layers."""
        at = np.flatnonzero(chosen & inside)
        return step.take(at) * shape[1] + layer.take(at), duration_ns.take(at).astype(np.int64)

    longest_small_ns = np.zeros(shape[0] * shape[1], np.int64)
    np.maximum.at(longest_small_ns, *of_kernels(_IS_SMALL.take(module)))
    small_ns = longest_small_ns.reshape(shape)
    usual_small_ns = np.sort(np.where(small_ns > 0, small_ns, np.inf))[:, [_FEWEST_LAYERS - 1]]
    wrong = np.zeros(shape, bool)
    if (swollen := small_ns > _FACTOR * usual_small_ns).sum(axis=1).max() < _FEWEST_LAYERS:
        return np.zeros(len(step), bool)
    for code in _STEADY:
        own_ns = np.bincount(*of_kernels(module == code), wrong.size).reshape(shape)
        usual_ns = np.sort(own_ns)[:, [-_FEWEST_LAYERS]]
        wrong |= swollen & (own_ns > 0) & (_FACTOR * own_ns < usual_ns) & (own_ns < small_ns)
    wrong &= wrong.sum(axis=1, keepdims=True) >= _FEWEST_LAYERS
    if not wrong.any():
        return np.zeros(len(step), bool)
    # The names go astray, and come right again, somewhere within the neighbouring layers.
    doubted = wrong.copy()
    doubted[:, 1:] |= wrong[:, :-1]
    doubted[:, :-1] |= wrong[:, 1:]
    doubted = np.where(doubted.all(axis=1, keepdims=True), wrong, doubted)
    found: NDArray[np.bool_] = doubted[step, layer] & inside
    return found


def recount(step: Integers, layer: NDArray[np.int16], wrong: NDArray[np.bool_]) -> None:
    """Names that go astray skip or repeat a layer's attention, so kernels are counted instead."""
    for number in np.unique(step[wrong]):
        own = slice(*np.searchsorted(step, (number, number + 1)))
        layers, doubted = layer[own], wrong[own]
        sound, found = layers[(layers >= 0) & ~doubted], np.unique(layers[doubted])
        if not len(sound) or np.ptp(found) >= len(found):
            continue
        kernels = np.count_nonzero(doubted)
        count = max(round(kernels * len(np.unique(sound)) / len(sound)), 1)
        layers[layers > found[-1]] += count - len(found)
        layers[doubted] = found[0] + np.arange(kernels) * count // kernels
