"""Step time by phase at matching batches, and the stages and operators within those steps."""

from functools import partial

import numpy as np

from inferprof.analysis.compare.caveats import caveats
from inferprof.analysis.compare.choice import STEP_TIME, Side, choose
from inferprof.analysis.compare.matching import Match, match, steps_of
from inferprof.analysis.compare.rows import (
    NEW,
    NOT_COMPARABLE,
    VANISHED,
    Comparison,
    figures,
    part_figures,
    sample_counts,
)
from inferprof.analysis.compare.samples import Samples
from inferprof.analysis.compare.statistics import Change
from inferprof.capture.intervals import Integers
from inferprof.capture.schema import PHASES
from inferprof.views import Views

# Stages explain a step if they add up to it this closely. Those of a host that runs ahead do not.
_STAGE_TOLERANCE = 0.1
_OfPhase = tuple[list[Comparison], Match | None]
"""The whole step's row comes first."""


def step_rows(baseline: Views, views: Views, by: str) -> list[Comparison]:
    """Empty unless both have steps."""
    both = Samples(baseline), Samples(views)
    if not all(samples.count for samples in both):
        return []
    identity = [by, *(samples.identity for samples in both)]
    rows: list[Comparison] = []
    for own, matched in views.pickled(["compared steps", *identity], partial(_by_phase, both, by)):
        rows += [own[0] | _limits(*both, matched), *own[1:]] if matched else own
    return rows


def _by_phase(both: tuple[Samples, Samples], by: str) -> list[_OfPhase]:
    old, new = (Side(samples, by) for samples in both)
    # Where one capture does not know its steps' phases, the other's cannot be used either.
    unlabelled = any((samples.phase == "other").all() for samples in both)
    found: list[_OfPhase] = []
    for phase in (None,) if unlabelled else PHASES:
        rows, matched = _phase_rows(old, new, phase)
        found.append(([{"phase": phase or "other", **row} for row in rows], matched))
    return found


def _phase_rows(old: Side, new: Side, phase: str | None) -> _OfPhase:
    in_old, in_new = old.of_phase(phase), new.of_phase(phase)
    if not len(in_old) and not len(in_new):
        return [], None
    chosen = choose(old, in_old, new, in_new)
    heading: Comparison = {"level": "step", "name": chosen.measure}
    if (matched := chosen.matched) is None:
        return [heading | _unmatched(old, in_old, new, in_new, chosen.measure)], None
    old_us, new_us = old.time_us(chosen.measure), new.time_us(chosen.measure)
    whole = matched.pairing.change(old_us[matched.old], new_us[matched.new])
    counts = sample_counts(len(matched.old), len(matched.new))
    rows = [heading | figures(whole) | counts | caveats(old, new, chosen, matched, whole)]
    stages = _part_rows(old, new, "stage", matched, whole)
    levels = {"module": "module", "operator": "operator"}
    if not _add_up_to(whole, stages):
        stages = [row | {"change_share": None} for row in stages]
        levels = {"idle": "stage", **levels} if chosen.measure == STEP_TIME else levels
    rows += (row | counts | {"level": "stage"} for row in stages)
    if timed := _with_kernels(old, new, matched):
        facts = sample_counts(len(timed.old), len(timed.new))
        if timed is not matched:
            facts["change_share"] = None
        for kind, level in levels.items():
            parts = _part_rows(old, new, kind, timed, whole)
            rows += (row | facts | {"level": level} for row in parts)
    return rows, matched


def _with_kernels(old: Side, new: Side, matched: Match) -> Match | None:
    """A step whose kernels are not recorded says nothing about their times."""
    in_old, in_new = (
        rows[~np.isnan(side.samples.largest("kernels")[rows])]
        for side, rows in ((old, matched.old), (new, matched.new))
    )
    if (len(in_old), len(in_new)) == (len(matched.old), len(matched.new)):
        return matched
    if not len(in_old) or not len(in_new):
        return None
    return match(steps_of(old.samples, in_old), steps_of(new.samples, in_new))


def _limits(old: Samples, new: Samples, matched: Match) -> Comparison:
    """Of the mean step, with the batches weighted as they are for its time."""
    limits = matched.pairing.means(
        old.largest("limit_us")[matched.old], new.largest("limit_us")[matched.new]
    )
    old_us, new_us = (None if np.isnan(each) else each for each in (limits.old, limits.new))
    return {"baseline_limit_us": old_us, "limit_us": new_us}


def _part_rows(old: Side, new: Side, kind: str, matched: Match, whole: Change) -> list[Comparison]:
    rows: list[Comparison] = []
    for name in old.parts[kind].keys() | new.parts[kind].keys():
        old_us, new_us = old.times(kind, name, matched.old), new.times(kind, name, matched.new)
        if old_us is None and new_us is None:
            continue
        change = matched.pairing.change(
            np.zeros(len(matched.old)) if old_us is None else old_us,
            np.zeros(len(matched.new)) if new_us is None else new_us,
        )
        present = {"in_old": old_us is not None, "in_new": new_us is not None}
        rows.append({"name": name, **part_figures(change, whole, **present)})
    # What one capture does not record at all has not vanished from it.
    return [] if {row["verdict"] for row in rows} in ({NEW}, {VANISHED}) else rows


def _add_up_to(whole: Change, stages: list[Comparison]) -> bool:
    old_us = sum(row["baseline_us"] or 0 for row in stages)
    new_us = sum(row["compare_us"] or 0 for row in stages)
    pairs = ((old_us, whole.old), (new_us, whole.new))
    return all(abs(sum_us - step_us) <= _STAGE_TOLERANCE * step_us for sum_us, step_us in pairs)


def _unmatched(
    old: Side, in_old: Integers, new: Side, in_new: Integers, measure: str
) -> Comparison:
    """Each side's own mean, with no difference: it would be that of the batches."""
    old_us, new_us = (
        float(side.time_us(measure)[rows].mean()) if len(rows) else None
        for side, rows in ((old, in_old), (new, in_new))
    )
    note = f"The baseline has {_batches(old, in_old)}; the capture has {_batches(new, in_new)}."
    return {
        "baseline_us": old_us,
        "compare_us": new_us,
        "verdict": NOT_COMPARABLE,
        "note": note,
        **sample_counts(len(in_old), len(in_new)),
    }


def _batches(side: Side, rows: Integers) -> str:
    if not len(rows):
        return "no such steps"
    phrases = []
    requests, prompts, decodes, fullest = (
        side.samples.largest(column)[rows]
        for column in ("requests", "prefill_tokens", "decode_tokens", "fullest_tokens")
    )
    sizes = {"batch size": requests, "prompt tokens": prompts}
    if (decodes > requests).any():
        sizes["verified tokens"] = decodes
    if (fullest > prompts + decodes).any():
        sizes["tokens in the fullest data-parallel group"] = fullest
    for label, counts in sizes.items():
        if len(known := counts[counts > 0]):
            ends = dict.fromkeys(f"{end:,.0f}" for end in (known.min(), known.max()))
            phrases.append(f"{label} {' to '.join(ends)}")
    return ", ".join(phrases) or f"{len(rows):,}"
