"""A capture with something changed: what was measured is kept, and scaled by the cost model."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from inferprof.analysis.whatif.changed import ChangedRank, require_costs
from inferprof.analysis.whatif.changes import Changes, parse_changes
from inferprof.analysis.whatif.doubts import doubts
from inferprof.analysis.whatif.means import Means, as_measured, means, means_with, unlike
from inferprof.analysis.whatif.pipeline import changed_steps
from inferprof.analysis.whatif.replay import Outcome, outcome, replay
from inferprof.analysis.whatif.server import Rerun
from inferprof.analysis.whatif.speedups import speedups_of
from inferprof.analysis.whatif.starting_point import as_recorded, with_contexts
from inferprof.capture.schema import PHASES
from inferprof.errors import InputError
from inferprof.limits.model import Batch
from inferprof.table import Table
from inferprof.views import Views


class WhatIfRow(TypedDict, total=False):
    """A mean step on one rank. The row without a module is the whole step."""

    phase: str
    module: str | None
    measured_us: float | None
    predicted_us: float | None
    measured_ttft_ms: float
    predicted_ttft_ms: float
    measured_tpot_ms: float | None
    predicted_tpot_ms: float | None
    measured_tokens_per_s: float
    predicted_tokens_per_s: float
    """These six are of all requests, and are repeated in each row without a module."""


class WhatIf(NamedTuple):
    rows: Table
    assumptions: list[str]


def whatif(views: Views, typed: Mapping[str, Any]) -> WhatIf:
    changes = parse_changes(typed)
    start = as_recorded(views)
    measured, requests = start.means, start.requests
    latencies: dict[str, float | None] = {}
    if changes == Changes():
        latencies = _latencies(*3 * [outcome(requests)]) if requests else {}
        return WhatIf(Table.of(WhatIfRow, _rows(measured, measured, latencies)), [])
    factors, paced, is_spread = speedups = speedups_of(views, start.steps, changes)
    assumptions: list[str] = []
    if costed := changes.of_hardware + changes.among("batch", "context") + changes.of_schedule:
        assumptions += require_costs(views, start.ranks, costed[0])
        start = with_contexts(views)
    ranks = [ChangedRank(views, rank, changes, paced) for rank in start.ranks]
    assumptions += [*start.assumptions, *(each for rank in ranks for each in rank.assumptions())]
    predicted = means_with(changed_steps(ranks, factors, start.server.in_flight if requests else 1))
    replayed: list[Batch] = []
    if requests:
        (old, before), new = start.replayed, Rerun(start.server, changes, ranks, factors)
        after = replay(requests, new.groups, changes, new.policy.max_step_tokens)
        after = after._replace(tokens_per_s=new.copies * after.tokens_per_s)
        latencies, replayed = _latencies(outcome(requests), before, after), new.fullest_batches()
        if changes.of_schedule:
            predicted = as_measured(means(new.steps()), start.ranks, factors)
            # The measured TTFT corrects the replay's queueing too, which the new load may lack.
            prompts_us = [own[None] for phase, own in predicted.items() if phase != "decode"]
            least_ms = min(after.ttft_ms, min(prompts_us, default=0) / 1000)
            latencies["predicted_ttft_ms"] = max(latencies["predicted_ttft_ms"] or 0, least_ms)
            assumptions += unlike(measured, as_measured(means(old.steps()), start.ranks))
        assumptions += [*start.server.assumptions(), *new.assumptions()]
    elif changes.of_schedule:
        raise InputError(
            f"--set {changes.of_schedule[0]} needs a capture with whole requests, and with the "
            "token counts of steps that read prompts and that decode, in one pool. "
            "Try batch or context."
        )
    assumptions += doubts(views, ranks, changes, replayed, tunes_kernels=speedups.tunes_kernels)
    rows = _rows(measured, predicted, latencies)
    if is_spread:
        assumptions.append(f"It is not known which modules {changes.fix} would shorten.")
        rows = (row | {"predicted_us": None} if row["module"] else row for row in rows)
    return WhatIf(Table.of(WhatIfRow, rows), list(dict.fromkeys(assumptions)))


def _latencies(measured: Outcome, before: Outcome, after: Outcome) -> dict[str, float | None]:
    """Each measured figure changes as it does from the one replay to the other."""
    found = {}
    for name, own, old, new in zip(Outcome._fields, measured, before, after, strict=True):
        found[f"measured_{name}"] = own
        found[f"predicted_{name}"] = own * (new / old) if own and old and new else new
    return found


def _rows(
    measured: Means, predicted: Means, latencies: Mapping[str, float | None]
) -> Iterator[dict[str, Any]]:
    for phase in (each for each in PHASES if each in measured or each in predicted):
        sides = (measured.get(phase, {}), predicted.get(phase, {}))
        for module in sorted(
            {**sides[0], **sides[1]}, key=lambda m: (m is not None, -sides[0].get(m, 0), m)
        ):
            old, new = (side.get(module, 0.0) if side else None for side in sides)
            row = {"phase": phase, "module": module, "measured_us": old, "predicted_us": new}
            yield {**row, **(latencies if module is None else {})}
