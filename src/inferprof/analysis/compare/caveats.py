"""What a phase's comparison leaves out, and what else may account for its change."""

from collections.abc import Iterator

import numpy as np

from inferprof.analysis.compare.choice import BUSY_TIME, Choice, Side
from inferprof.analysis.compare.matching import Match
from inferprof.analysis.compare.rows import CONTEXTS_DIFFER, SIZES_UNKNOWN, Comparison
from inferprof.analysis.compare.statistics import Change

_LEAST_JUDGED_SHARE = 0.5
_GROWING_WITH_CONTEXT = ("attention", "indexer", "kv_cache")


def caveats(old: Side, new: Side, chosen: Choice, matched: Match, whole: Change) -> Comparison:
    notes = [*_notes(chosen, matched), *_of_sides(old, new)]
    found: Comparison = {"note": " ".join(notes) or None, "doubt": _doubt(new, chosen, matched)}
    if CONTEXTS_DIFFER in notes and (context_us := _context_us(old, new, matched, whole)):
        found["context_us"] = context_us
    return found


def _notes(chosen: Choice, matched: Match) -> Iterator[str]:
    old, new = chosen.old, chosen.new
    if "size" not in matched.keys:
        yield SIZES_UNKNOWN
    elif old.records("context") and new.records("context") and "context" not in matched.keys:
        yield CONTEXTS_DIFFER
    if chosen.measure == BUSY_TIME:
        yield "Some device work may be unrecorded, so idle time is left out."
    if chosen.blind_in_baseline or len(chosen.blind):
        yield (
            f"Steps whose work may be partly unrecorded are left out: {chosen.blind_in_baseline:,} "
            f"in the baseline, {len(chosen.blind):,} in the capture."
        )
    if (len(matched.old), len(matched.new)) != (len(old.sample), len(new.sample)):
        yield (
            f"Only {len(matched.old):,} of the baseline's {len(old.sample):,} steps and "
            f"{len(matched.new):,} of the capture's {len(new.sample):,} have a matching batch."
        )
    if chosen.warms_up:
        unless = "" if "size" in matched.keys else ", though it may be a prefill"
        yield f"A slow first step is left out as warm-up{unless}."


def _of_sides(old: Side, new: Side) -> Iterator[str]:
    counts = len(old.samples.ranks), len(new.samples.ranks)
    if old.samples.ranks != new.samples.ranks:
        yield (
            f"Other ranks are recorded ({counts[0]:,} in the baseline, {counts[1]:,} in the "
            "capture), so the means over them may differ by that alone."
        )
    for side, name in ((old, "baseline"), (new, "capture")):
        if side.samples.misnamed:
            yield f"Some of the {name}'s layers have misnamed kernels, so the others stand in."


def _doubt(new: Side, chosen: Choice, matched: Match) -> str | None:
    if chosen.measure == BUSY_TIME:
        return "Idle time is not known, so a slower host would not show."
    time_us = new.time_us(chosen.measure)
    all_us = time_us[chosen.new.sample].sum() + time_us[chosen.blind].sum()
    if (judged_us := time_us[matched.new].sum()) < _LEAST_JUDGED_SHARE * all_us:
        return f"Only {judged_us / all_us:.0%} of the time in these steps could be compared."
    return None


def _context_us(old: Side, new: Side, matched: Match, whole: Change) -> float | None:
    """Attention grows at most in proportion. Without modules, all of a step may be attention."""
    sides = (old, matched.old), (new, matched.new)
    tokens = matched.pairing.means(
        *(side.samples.total("prefill_kv_tokens", "decode_kv_tokens")[rows] for side, rows in sides)
    )
    if np.isnan(tokens.diff):
        return None
    times_us = [
        [side.times("module", name, rows) for name in _GROWING_WITH_CONTEXT] for side, rows in sides
    ]
    growing = whole
    if all(attention_us is not None for attention_us, *_ in times_us):
        growing = matched.pairing.means(
            *(np.sum([each for each in own if each is not None], axis=0) for own in times_us)
        )
    if tokens.diff > 0:
        return growing.new * tokens.diff / tokens.new
    return growing.old * tokens.diff / tokens.old
