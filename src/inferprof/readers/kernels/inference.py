"""Finds steps in a sequence of kernels that has no marks.

An anchor is a kernel, or a pair of kernels, that runs once per step. Layers repeat too, so the
anchor sought is the most frequent one whose repeats each hold a whole model. In doubt, no steps.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.readers.kernels.draws import at_draws
from inferprof.readers.kernels.sequence import Sequence

_MOSTLY = 0.9
_MAJORITY = 0.6
_REPEATS_EXAMINED = 24
_MAX_CANDIDATES = 2000
_MIN_KERNELS_PER_STEP = 3


def infer_boundaries(sequence: Sequence) -> list[int]:
    """The position at which each step starts, then the one after the last step; or nothing."""
    for model in _models(sequence):
        for anchors in _candidates(sequence.kernel):
            if boundaries := model.steps_around(anchors):
                boundaries = _with_encoders_joined(sequence, boundaries)
                return at_draws(sequence, _at_embeddings(sequence, boundaries))
    return []


def _with_encoders_joined(sequence: Sequence, boundaries: list[int]) -> list[int]:
    """An encoder of images or sound looks like a step, but it convolves and draws no token."""
    draws, convolves = (
        np.diff(np.searchsorted(np.flatnonzero(flags), boundaries)) > 0
        for flags in (sequence.sampling, sequence.convolution)
    )
    is_encoder = convolves & ~draws
    precedes_a_pass = is_encoder[:-1] & draws[1:] & ~convolves[1:]
    return [int(edge) for edge in np.delete(boundaries, np.flatnonzero(precedes_a_pass) + 1)]


def _at_embeddings(sequence: Sequence, boundaries: list[int]) -> list[int]:
    """Where each step embeds and then draws, it starts between a draw and the next embedding."""
    draws = np.flatnonzero(sequence.sampling)
    # An image is embedded by a convolution.
    embeddings = np.flatnonzero(sequence.embedding | sequence.convolution)
    draws_before, firsts = np.unique(np.searchsorted(draws, embeddings), return_index=True)
    starts = np.array(boundaries[:-1])
    if sequence.training or not len(starts) <= len(firsts) <= len(starts) + 1:
        return boundaries
    own = np.searchsorted(embeddings[firsts], _nearest(embeddings[firsts], starts))
    earliest, latest = np.append(0, draws + 1)[draws_before[own]], embeddings[firsts[own]]
    # An embedding before the last step's last draw is its draft's.
    is_of_draft = np.searchsorted(draws, starts) > draws_before[own]
    if not np.diff(own).all() or latest[-1] >= boundaries[-1] or is_of_draft.any():
        return boundaries
    return [*np.clip(starts, earliest, latest).tolist(), boundaries[-1]]


def _models(sequence: Sequence) -> Iterator["_Transformer | _AnyModel"]:
    is_inference = sequence.attention.any() and not sequence.training
    if is_inference:
        yield _Transformer(sequence)
    # A model of one layer samples as often as it attends.
    if not is_inference or sequence.sampling.sum() >= _MOSTLY * sequence.attention.sum():
        yield _AnyModel(sequence)


def _candidates(kernel: Integers) -> Iterator[Integers]:
    """The positions of each recurring kernel, then of each pair; the most frequent first."""
    kinds = kernel.max(initial=0) + 1
    for in_pairs in (False, True):
        keys = kernel * kinds + np.roll(kernel, -1) if in_pairs else kernel
        # NumPy sorts small integers several times as fast.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
        edges = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
        counts = np.diff(edges)
        usable = np.flatnonzero((counts > 1) & (counts * _MIN_KERNELS_PER_STEP <= len(kernel)))
        ranking = np.lexsort((order[edges[usable]], -counts[usable]))
        for group in usable[ranking][:_MAX_CANDIDATES]:
            yield order[edges[group] : edges[group + 1]]


def _spread(count: int) -> Integers:
    """A few positions out of `count`, evenly spread."""
    return np.unique(np.linspace(0, count - 1, _REPEATS_EXAMINED).astype(np.int64))


def _nearest(ascending: Integers, targets: Integers) -> Integers:
    return ascending[np.searchsorted((ascending[:-1] + ascending[1:]) / 2, targets)]


def _mostly_hold(anchors: Integers, positions: Integers) -> bool:
    """Whether most stretches between two anchors have one of the positions."""
    return bool(np.mean(np.diff(np.searchsorted(positions, anchors)) > 0) > _MAJORITY)


def _widest_gap(sequence: Sequence, anchors: Integers, offsets: Integers) -> int:
    """The offset from the anchor at which the device usually waits longest: for the next batch."""
    positions = anchors[_spread(len(anchors))][:, None] + offsets
    gaps = sequence.gap_ns[np.clip(positions, 0, len(sequence.kernel) - 1)]
    return int(offsets[np.argmax(np.median(gaps, axis=0))])


class _Transformer:
    """A step runs the same attention kernel several times; a layer runs it once."""

    def __init__(self, sequence: Sequence) -> None:
        self._sequence = sequence
        self._attention = np.flatnonzero(sequence.attention)
        self._layers = partial(sequence.layers, self._attention)
        self._once_per_step = np.flatnonzero(sequence.sampling | sequence.embedding)

    def steps_around(self, anchors: Integers) -> list[int]:
        attention_before = np.searchsorted(self._attention, anchors)
        calls = np.diff(attention_before)
        if np.mean(calls >= 2) < _MOSTLY or not self._are_whole_models(anchors):
            return []
        total = len(self._sequence.kernel)
        cuts = np.clip(anchors + self._offset_of_start(anchors, attention_before), 0, total)
        edges = np.unique([0, *self._after_closings(cuts), total])
        # A step cut by either end of the recording is left out. Prefill may make fewer calls than
        # decode, so what counts is the layers: the calls of the most frequent attention kernel.
        usual = min(self._layers(*repeat) for repeat in self._examined(anchors))
        if self._layers(edges[-2], edges[-1]) < usual:
            edges = edges[:-1]
        if self._layers(edges[0], edges[1]) < usual:
            edges = edges[1:]
        return [int(edge) for edge in edges] if len(edges) > 2 else []

    def _after_closings(self, cuts: Integers) -> Integers:
        """A prefill has kernels that a decode lacks, so move odd cuts to where steps end."""
        kernel = self._sequence.kernel
        closings = np.flatnonzero(kernel == np.bincount(kernel[cuts - 1]).argmax()) + 1
        first = kernel[cuts % len(kernel)]
        moved = np.where(first == np.bincount(first).argmax(), cuts, _nearest(closings, cuts))
        moved[cuts < closings[0]] = 0
        stays = np.searchsorted(self._attention, moved) == np.searchsorted(self._attention, cuts)
        return np.where(stays, moved, cuts)

    def _examined(self, anchors: Integers) -> list[tuple[int, int]]:
        return [(anchors[at], anchors[at + 1]) for at in _spread(len(anchors) - 1)]

    def _are_whole_models(self, anchors: Integers) -> bool:
        if np.mean([self._layers(*repeat) >= 2 for repeat in self._examined(anchors)]) < _MOSTLY:
            return False
        # A block of several unlike layers repeats as a step does, but neither embeds nor samples.
        return not len(self._once_per_step) or _mostly_hold(anchors, self._once_per_step)

    def _offset_of_start(self, anchors: Integers, attention_before: Integers) -> int:
        """Where a step starts, counted from its anchor: between two steps' attention kernels."""
        sequence = self._sequence
        inner = (attention_before > 0) & (attention_before < len(self._attention))
        begins_whole = attention_before[0] in (0, attention_before[1] - attention_before[0])
        anchors, following = anchors[inner], attention_before[inner]
        if not len(anchors):
            return 0
        back = int(np.median(anchors - self._attention[following - 1]))
        ahead = int(np.median(self._attention[following] - anchors))
        offsets = np.arange(min(1 - back, 0), ahead + 1)
        middle = anchors[len(anchors) // 2]
        around = np.clip(middle + offsets, 0, len(sequence.kernel) - 1)
        if len(sampled := np.flatnonzero(sequence.sampling[around][:-1])):
            offsets, around = offsets[sampled[-1] + 1 :], around[sampled[-1] + 1 :]
        # A recording usually begins with a step, and so shows what a step begins with.
        if begins_whole and len(openings := offsets[sequence.kernel[around] == sequence.kernel[0]]):
            return int(_nearest(openings, ahead - self._attention[:1])[0])
        return _widest_gap(sequence, anchors, offsets)


class _AnyModel:
    """Without attention to go by, steps are repeats that run nearly the same kernels."""

    def __init__(self, sequence: Sequence) -> None:
        self._sequence = sequence
        self._kernel = sequence.kernel

    def steps_around(self, anchors: Integers) -> list[int]:
        total = len(self._kernel)
        lengths = np.diff(anchors)
        usual = int(np.median(lengths))
        head, tail = int(anchors[0]), total - int(anchors[-1])
        if not usual / 2 <= lengths.min() <= max(lengths.max(), head, tail) <= usual * 2:
            return []
        # A layer repeats as a step does, but does not sample.
        draws = np.flatnonzero(self._sequence.sampling)
        draws_recur = len(np.unique(np.searchsorted(anchors, draws))) > 1
        if draws_recur and not self._sequence.training and not _mostly_hold(anchors, draws):
            return []
        if abs(head + tail - usual) <= usual * (1 - _MOSTLY):
            edges = np.append(self._at_openings(anchors - head, usual), total)
        else:
            cuts = anchors + _widest_gap(self._sequence, anchors, np.arange(1 - usual, 1))
            edges = np.append(cuts, cuts[-1] + usual)
            edges = edges[(edges >= 0) & (edges <= total)]
        if usual < _MIN_KERNELS_PER_STEP or len(edges) < 3 or not self._are_steps(edges):
            return []
        return [int(edge) for edge in edges]

    def _at_openings(self, cuts: Integers, usual: int) -> Integers:
        """Steps vary a little, so move each cut to the recording's first kernel, if one is near."""
        nearest = _nearest(np.flatnonzero(self._kernel == self._kernel[0]), cuts)
        return np.where(np.abs(nearest - cuts) <= usual * (1 - _MOSTLY), nearest, cuts)

    def _are_steps(self, edges: Integers) -> bool:
        repeats = [self._kernel[edges[at] : edges[at + 1]] for at in _spread(len(edges) - 1)]
        typical = repeats[len(repeats) // 2]
        alike = np.mean([_likeness(typical, repeat) >= _MOSTLY for repeat in repeats])
        if all(map(_has_layers, repeats)) and not self._sequence.training:
            return bool(alike > _MAJORITY)  # a prefill among the decodes is unlike them
        # Layers are alike too, but what comes before and after them is not.
        strangers = np.mean(~np.isin(self._kernel, typical))
        return bool(alike == 1 and strangers <= (0.02 if _has_layers(typical) else 0))


def _likeness(one: Integers, other: Integers) -> float:
    """The share of kernels that two runs have in common, in any order."""
    kinds = max(one.max(), other.max()) + 1
    common = np.minimum(np.bincount(one, minlength=kinds), np.bincount(other, minlength=kinds))
    return float(common.sum() / max(len(one), len(other)))


def _has_layers(run: Integers) -> bool:
    """Whether a run repeats itself: most of its pairs of neighbours come more than once."""
    return len(set(pairwise(run.tolist()))) * 2 <= len(run)
