"""Numbers the layers of a step's sections, and sets a draft model's passes apart."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from inferprof.views.modules.gaps import Place, Section
from inferprof.views.modules.names import CODES, COLLECTIVES

NO_LAYER = -1
# Looking them up in their class is a tenth of the time of labelling a step.
_INPUT, _WITHIN, _FEED_FORWARD, _OUTSIDE = Place
_AS_SHARED = bytes.maketrans(
    bytes(CODES[name] for name in ("gate_up_proj", "down_proj")),
    bytes(CODES[name] for name in ("shared_gate_up_proj", "shared_down_proj")),
)
# What a mixer's sections hold of these depends on the parts before and after it.
_BETWEEN_PARTS = bytes(CODES[name] for name in ("norm", "copy", "quantize", *COLLECTIVES))
FEWEST_ALIKE = 3
"""What fewer layers have in common may be chance."""


def numbered(
    found: Sequence[Section], *, one_part_to_a_layer: bool, micro_batches: int = 1
) -> tuple[NDArray[np.uint8], NDArray[np.int16], bool]:
    """Each kernel's module and layer, and whether the kernels left `one_part_to_a_layer` open."""
    found = _with_drafts(found)
    # In some hybrid models a mixer has no feed-forward part, and each of the two is a layer.
    unpaired = _has_unpaired_mixers(found)
    apart = micro_batches == 1 and (one_part_to_a_layer or unpaired)
    if micro_batches == 1 and not apart:
        found = _with_shared_experts(found)
    # The batch is only split from the first layer with experts on.
    parts = (section.modules for section in found if section.place is _FEED_FORWARD)
    unsplit = next((at for at, modules in enumerate(parts) if CODES["router"] in modules), 0)
    numbers, count = [], 0
    for before, place in pairwise([_OUTSIDE, *(section.place for section in found)]):
        if place is _OUTSIDE:
            count = 0
        elif place is _FEED_FORWARD:
            count += apart or (before is place and micro_batches == 1)
        else:
            count += place is _INPUT
        numbers.append(min(count - 1, unsplit + (count - 1 - unsplit) // micro_batches))
    modules = np.frombuffer(b"".join(section.modules for section in found), np.uint8)
    lengths = [len(section.modules) for section in found]
    layers = np.repeat(np.array(numbers, np.int16), lengths)
    return modules, layers, micro_batches == 1 and not unpaired


def _has_unpaired_mixers(found: Sequence[Section]) -> bool:
    """Whether a whole mixer follows another more than once, with no feed-forward part between.

    Where names go astray, as `misnamed` describes, a torn layer may read as two mixers. A model's
    own mixers repeat, and the pieces are unlike the others of their kind.
    """
    places = [section.place for section in found]
    if sum(pair == (_WITHIN, _INPUT) for pair in pairwise(places)) < 2:
        return False
    forms: list[bytes] = []
    seams = []
    for before, (place, modules) in zip([_OUTSIDE, *places], found, strict=False):
        if place is _INPUT:
            seams += [len(forms)] * (before is _WITHIN)
            forms.append(b"")
        if place in (_INPUT, _WITHIN):
            forms[-1] += modules.translate(None, _BETWEEN_PARTS)
    counts, scan = Counter(forms), CODES["linear_attention"]
    most = {scan in form: count for form, count in reversed(counts.most_common())}
    is_whole = [counts[form] >= min(most[scan in form], FEWEST_ALIKE) for form in forms]
    unpaired = sum(is_whole[at - 1] and is_whole[at] for at in seams)
    # A hybrid has a few such mixers. With attention alone, a few are pieces that look whole.
    return unpaired > 1 and (True in most or 4 * unpaired > len(forms))


def _with_shared_experts(found: Sequence[Section]) -> list[Section]:
    """An MLP that has norms of its own, beside the experts of one layer, as Gemma 4's has."""
    joined: list[Section] = []
    for section in found:
        if joined and joined[-1].place is section.place is _FEED_FORWARD:
            both = (joined[-1].modules, section.modules)
            if sum(CODES["router"] in modules for modules in both) == 1:
                joined[-1] = Section(section.place, b"".join(both).translate(_AS_SHARED))
                continue
        joined.append(section)
    return joined


def _with_drafts(found: Sequence[Section]) -> list[Section]:
    """A whole pass through at most half as many layers as another is a draft model's."""
    passes: list[list[Section]] = [[found[0]]]
    for before, section in pairwise(found):
        if before.place is section.place is _OUTSIDE and len(passes[-1]) > 1:
            passes.append([])
        passes[-1].append(section)
    depths = [sum(section.place is _INPUT for section in each) for each in passes]
    sections, later, deepest = [], set(depths[1:]), max(depths)
    for each, depth in zip(passes, depths, strict=True):
        # The first pass may be short because the recording began within it.
        is_whole = depth in later and CODES["lm_head"] in each[-1].modules
        if is_whole and 0 < 2 * depth <= deepest:
            kernels = sum(len(section.modules) for section in each)
            sections.append(Section.of(_OUTSIDE, ["draft"] * kernels))
        else:
            sections += each
    return sections
