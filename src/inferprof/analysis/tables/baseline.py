"""Where two runs' tables are set side by side, although their steps are not matched."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from inferprof.analysis.kernels.selection import Selection
from inferprof.capture.notices import Notice, note, warning
from inferprof.views import Views

_UNLIKE_RATIO = 1.1
_Phases = dict[str, dict[str, Any]]


def baseline_notices(
    views: Views, baseline: Views, selection: Selection, *, of_totals: bool
) -> list[Notice]:
    """For a table of means per step or, with `of_totals`, of sums."""
    old, new = _phases(baseline, selection), _phases(views, selection)
    notices = []
    if unlike := "; ".join(_unlike_work(old, new)):
        message = (
            f"The steps do other work than the baseline's ({unlike}), which is part of these "
            "differences. `inferprof compare` holds like against like."
        )
        notices.append(warning("baseline_batches_differ", message))
    counts = [sum(row["steps"] for row in side.values()) for side in (old, new)]
    if of_totals and all(counts) and counts[0] != counts[1]:
        message = (
            f"Counts and totals are sums over {counts[0]:,} steps of the baseline's ranks and "
            f"{counts[1]:,} of the capture's. `inferprof compare` goes by the step."
        )
        notices.append(note("baseline_steps_differ", message))
    if old and new and (lone := ", ".join(sorted(old.keys() ^ new.keys()))):
        effect = "count in its totals" if of_totals else "get no difference"
        message = f"Phases that only one run has {effect}: {lone}."
        if {"other"} in (old.keys(), new.keys()):
            message += " `inferprof compare` takes all steps together where phases are not known."
        notices.append(note("baseline_phases_differ", message))
    return notices


def _phases(views: Views, selection: Selection) -> _Phases:
    rows = views.rows(
        f"""SELECT phase, count(*) AS steps,
            avg(nullif(coalesce(prefill_tokens, 0) + coalesce(decode_tokens, 0), 0)) AS tokens,
            avg(nullif(coalesce(prefill_kv_tokens, 0) + coalesce(decode_kv_tokens, 0), 0)
                / nullif(requests, 0)) AS context
        FROM steps WHERE {replace(selection, kind="all").where} GROUP BY phase ORDER BY phase"""
    )
    return {row["phase"]: row for row in rows}


def _unlike_work(old: _Phases, new: _Phases) -> Iterator[str]:
    for phase in (each for each in old if each in new):
        for name, words in (("tokens", "tokens a step"), ("context", "tokens of context")):
            was, now = old[phase][name], new[phase][name]
            if was and now and max(was, now) > _UNLIKE_RATIO * min(was, now):
                yield f"{phase}: {round(now, 1):,g} {words} against {round(was, 1):,g}"
