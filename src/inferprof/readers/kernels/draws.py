"""Corrects inferred steps by their draws.

A prefill may share few kernels with the decodes, so that their anchors cut it short or lose a step.
"""

from functools import partial

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.readers.kernels.sequence import Sequence

_PAUSE = 10


def at_draws(sequence: Sequence, boundaries: list[int]) -> list[int]:
    """Where each step draws once, the next starts between that draw and its own first matmul."""
    total, found = len(sequence.kernel), np.array(boundaries)
    matmuls, draws = np.flatnonzero(sequence.matmul), np.flatnonzero(sequence.sampling)
    if sequence.training or not len(draws) or not len(matmuls):
        return boundaries
    # Sampling kernels with no matmul between them are one draw.
    matmuls_before = np.searchsorted(matmuls, draws)
    is_last = np.diff(matmuls_before, append=-1) != 0
    ends, latest = draws[is_last] + 1, np.append(matmuls, total)[matmuls_before[is_last]]
    if not max(len(found) - 1, 2) <= len(ends) <= len(found):
        return boundaries
    # Attention that is spelled out has a softmax.
    mixers = np.flatnonzero(sequence.attention | sequence.softmax)
    if np.diff(np.searchsorted(mixers, ends)).min() < 2:
        return boundaries
    layers = partial(sequence.layers, mixers)
    # A chunk of a prompt runs every layer and draws nothing.
    inner = found[1:-1][found[1:-1] < ends[-1]]
    for cut, draw in zip(inner, np.searchsorted(ends, inner, side="right"), strict=True):
        if 0 < layers(ends[draw - 1] if draw else 0, cut) == layers(cut, ends[draw]):
            return boundaries
    in_first, in_second = layers(found[0], ends[0]), layers(ends[0], ends[1])
    opens = found[0] <= matmuls[0] and in_first >= 2
    if opens or (layers(0, found[0]) and in_first >= in_second):
        first = boundaries[:1]
    else:
        first = [0] if layers(0, ends[0]) >= in_second else []
    is_last_whole = layers(ends[-1], found[-1]) >= layers(ends[-2], ends[-1])
    last = boundaries[-1:] if is_last_whole else []
    return [*first, *_cuts(sequence, found, ends, latest), *last]


def _cuts(sequence: Sequence, found: Integers, earliest: Integers, latest: Integers) -> list[int]:
    """One in each range: that which was `found` there, or else where the device waits longest."""
    cuts = np.append(found, len(sequence.kernel) + 1)[np.searchsorted(found, earliest)]
    gaps_ns, mixes = np.append(sequence.gap_ns, [np.inf, 0]), sequence.attention | sequence.softmax
    for at in np.flatnonzero(cuts > latest):
        widest = earliest[at] + gaps_ns[earliest[at] : latest[at] + 1].argmax()
        # Heads may follow the draw, as Medusa's do, and then the pause comes after them.
        is_pause = gaps_ns[cuts[at]] > _PAUSE * gaps_ns[widest]
        if not is_pause or mixes[earliest[at] : cuts[at]].any():
            cuts[at] = widest
    return [int(cut) for cut in cuts]
