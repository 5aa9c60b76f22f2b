"""Gives every kernel its layer and module, by its step's labels and what else is known of it."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.lookups import Narrow, distinct
from inferprof.views import Views
from inferprof.views.modules.advice import Advice, Doubts, LateStep, advice_of
from inferprof.views.modules.kinds import kinds_of
from inferprof.views.modules.labelling import Labelled, labelled
from inferprof.views.modules.misnamed import misnamed, recount
from inferprof.views.modules.names import CODES, MODULES, OTHER
from inferprof.views.modules.numbering import NO_LAYER
from inferprof.views.modules.runs import Run, runs_of
from inferprof.views.steps.chunks import for_each
from inferprof.views.target.named_model import named_models

# Their places may be alike, where their shapes are not.
_IS_DOUBTFUL = np.isin(MODULES, (OTHER, "router", "shared_gate_up_proj", "shared_down_proj"))


class Places(NamedTuple):
    """Of the kernels of a run."""

    module: NDArray[np.uint8]
    layer: NDArray[np.int16]
    weight: NDArray[np.float64] | None
    """As in `kernel_modules`; None if no layer is misnamed."""


def place_kernels(views: Views) -> tuple[list[Places], dict[int, Doubts]]:
    """For each of `runs_of`, and each rank's doubts."""
    runs, models = runs_of(views), named_models(views).by_rank
    doubts = {run.rank: Doubts() for run in runs}
    advice = {rank: advice_of(models.get(rank)) for rank in doubts}
    labels = {hints: labelled(views, hints) for hints in {own.hints for own in advice.values()}}

    def place(at: int) -> Places:
        run, own = runs[at], advice[runs[at].rank]
        steps = labels[own.hints][at]
        if at == 0 or (runs[at - 1].rank, runs[at - 1].device) != (run.rank, run.device):
            steps[0] = _counted_from_the_last(steps, own, doubts[run.rank])
        return _place(views, run, steps, own, doubts[run.rank])

    places = for_each(range(len(runs)), place)
    for _, own in groupby(zip(runs, places, strict=True), lambda pair: pair[0].rank):
        devices = groupby(own, lambda pair: pair[0].device)
        _number_through([[each for _, each in pairs] for _, pairs in devices])
    return places, doubts


def _counted_from_the_last(steps: Sequence[Labelled], advice: Advice, doubts: Doubts) -> Labelled:
    """The first step, which lacks its first layers if the recording began within it."""
    first, embeds = steps[0], [CODES["embedding"] in each.modules for each in steps[:2]]
    if not (first.begins_late or embeds == [False, True]) or CODES["lm_head"] not in first.modules:
        return first
    late = LateStep(_count_layers([first]), _count_layers(steps))
    if any(map(_is_whole, steps[1:])):
        missing = late.missing()
    else:
        missing = late.missing(advice.layers)
        doubts.late_steps.add(late)
    layers = np.frombuffer(first.layers, np.int16)
    return first._replace(layers=np.where(layers < 0, layers, layers + missing).tobytes())


def _count_layers(steps: Sequence[Labelled]) -> int:
    return int(np.frombuffer(b"".join(each.layers for each in steps), np.int16).max()) + 1


def _is_whole(step: Labelled) -> bool:
    return not step.begins_late and CODES["lm_head"] in step.modules and _count_layers([step]) > 0


def _place(
    views: Views, run: Run, steps: Sequence[Labelled], advice: Advice, doubts: Doubts
) -> Places:
    doubts.alike.intersection_update(*{each.alike for each in steps})
    module = np.frombuffer(bytearray().join(each.modules for each in steps), np.uint8)
    layer = np.frombuffer(bytearray().join(each.layers for each in steps), np.int16)
    if run.in_sequences is not None:
        module, layer = module[run.in_sequences], layer[run.in_sequences]
    if (is_doubtful := _IS_DOUBTFUL.take(module.take(run.matmuls))).any():
        at, kind = run.matmuls[is_doubtful], run.matmul_kinds[is_doubtful]
        module[at] = _by_sizes(views, kind, module[at], advice, doubts)
    for name, at in run.named.items():
        module[at] = CODES[name]
    module[run.compiled_graphs], layer[run.compiled_graphs] = CODES[OTHER], NO_LAYER
    layer[(module == CODES["vision"]) | (module == CODES["lm_head"])] = NO_LAYER
    weight = _set_misnamed_apart(run, module, layer) if run.may_be_misnamed else None
    return Places(module, layer, weight)


def _by_sizes(
    views: Views, kind: Narrow, module: NDArray[np.uint8], advice: Advice, doubts: Doubts
) -> NDArray[np.uint8]:
    """A matmul belongs to the model's one module that has its sizes, if there is such a one."""
    firsts, pairs = distinct(kind, module)
    found = []
    for own, code in zip(kind[firsts].tolist(), module[firsts].tolist(), strict=True):
        if sizes := kinds_of(views).sizes(own):
            doubts.matmuls.add((sizes, code))
        found.append(advice.by_sizes.get(sizes, code) if sizes else code)
    return np.array(found, np.uint8)[pairs]


def _set_misnamed_apart(
    run: Run, module: NDArray[np.uint8], layer: NDArray[np.int16]
) -> NDArray[np.float64] | None:
    """Moves them to `other`, and gives all kernels' weights."""
    step = np.repeat(np.arange(len(run.steps)), np.diff(run.edges))
    if not (wrong := misnamed(step, layer, module, run.duration_ns)).any():
        return None
    recount(step, layer, wrong)
    in_layers = layer >= 0
    whole_ns, sound_ns = (
        np.bincount(step, run.duration_ns * each) for each in (in_layers, in_layers & ~wrong)
    )
    module[wrong] = CODES[OTHER]
    ratio = np.where(sound_ns > 0, whole_ns / np.maximum(sound_ns, 1), 1)
    return np.where(in_layers, ratio[step] * ~wrong, 1)


def _number_through(devices: Sequence[Sequence[Places]]) -> None:
    """With device_map, a rank's first device has the embedding and the others go on from it."""
    end, has_begun = 0, False
    for places in devices:
        embeds = any(CODES["embedding"] in each.module for each in places)
        if has_begun and not embeds:
            for each in places:
                each.layer[each.layer >= 0] += end
        last = max(int(each.layer.max()) for each in places)
        end = last + 1 if last > 0 else 0  # A lone layer 0 may be a coincidence of names.
        has_begun = has_begun or embeds
