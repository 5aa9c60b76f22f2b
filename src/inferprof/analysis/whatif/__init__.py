"""A capture with something changed: what was measured is kept, and scaled by the cost model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from inferprof.analysis.whatif.changes import Changes, parse_changes
from inferprof.analysis.whatif.curves import Modelled, Times
from inferprof.analysis.whatif.doubts import doubts
from inferprof.analysis.whatif.measured import measured_steps
from inferprof.analysis.whatif.ranks import ChangedRank, changed_ranks
from inferprof.analysis.whatif.replay import (
    Outcome,
    outcome,
    recorded_policy,
    replay,
    served_requests,
)
from inferprof.analysis.whatif.speedups import time_factors
from inferprof.capture.schema import PHASES
from inferprof.errors import InputError
from inferprof.limits.model import Batch, Requests
from inferprof.simulate.scheduler import Scheduler, Timer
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


Factors = Mapping[tuple[str, str], float]
Means = dict[str, dict[str | None, float]]
"""By phase and module."""


def whatif(views: Views, typed: Mapping[str, Any]) -> WhatIf:
    changes = parse_changes(typed)
    steps = measured_steps(views)
    factors = time_factors(views, steps, changes)
    ranks, assumptions = changed_ranks(views, steps, changes)
    measured = _means((s.phase, 1, s.times_us, s.length_us(s.times_us)) for s in steps)
    latencies: dict[str, float | None] = {}
    requests, first = served_requests(views), ranks[0]
    can_replay = requests and first.knows_both_phases
    if changes == Changes():
        latencies = _latencies(*3 * [outcome(requests)]) if can_replay else {}
        return WhatIf(Table.of(WhatIfRow, _rows(measured, measured, latencies)), assumptions)
    changed = ((s, _sped(s.phase, rank.changed(s), factors)) for rank in ranks for s in rank.steps)
    predicted = _means((s.phase, 1, times, s.length_us(times)) for s, times in changed)
    replayed: list[Batch] = []
    if can_replay:
        policy = recorded_policy(views, first.steps, requests)
        before, _ = replay(
            requests, policy, _timer(first, first.before, defaultdict(lambda: 1)), Changes()
        )
        after, scheduler = replay(requests, policy, _timer(first, first.after, factors), changes)
        latencies = _latencies(outcome(requests), before, after)
        replayed = [_formed(run.prefill, run.decodes, run.kv_tokens)[1] for run in scheduler.runs]
        if changes.of_schedule:
            predicted = _means(_replayed(first, scheduler, factors))
    elif changes.of_schedule:
        raise InputError(
            f"--set {changes.of_schedule[0]} needs a capture with whole requests, and with the "
            "token counts of steps that read prompts and that decode. Try batch or context."
        )
    assumptions += dict.fromkeys(doubts(ranks, changes, replayed))
    return WhatIf(Table.of(WhatIfRow, _rows(measured, predicted, latencies)), assumptions)


def _sped(phase: str, times_us: Times, factors: Factors) -> Times:
    return {module: time_us * factors[phase, module] for module, time_us in times_us.items()}


def _means(steps: Iterable[tuple[str, float, Times, float]]) -> Means:
    sums: Means = defaultdict(lambda: defaultdict(float))
    counts: dict[str, float] = defaultdict(float)
    for phase, count, times_us, length_us in steps:
        counts[phase] += count
        sums[phase][None] += count * length_us
        for module, time_us in times_us.items():
            sums[phase][module] += count * time_us
    return {p: {name: total / counts[p] for name, total in own.items()} for p, own in sums.items()}


def _formed(prefill: Requests, decodes: int, kv_tokens: float) -> tuple[str, Batch]:
    phase = "decode" if not prefill.tokens else "mixed" if decodes else "prefill"
    return phase, Batch(prefill, Requests.alike(decodes, decodes, kv_tokens))


def _timer(rank: ChangedRank, modelled: Modelled | None, factors: Factors) -> Timer:
    def step_us(prefill: Requests, decodes: int, kv_tokens: float) -> float:
        phase, batch = _formed(prefill, decodes, kv_tokens)
        return rank.length_us(_sped(phase, rank.times_us(batch, modelled), factors))

    return step_us


def _replayed(
    rank: ChangedRank, scheduler: Scheduler, factors: Factors
) -> Iterator[tuple[str, float, Times, float]]:
    for steps, step_us, *sizes in scheduler.runs:
        phase, batch = _formed(*sizes)  # type: ignore[arg-type]
        yield phase, steps, _sped(phase, rank.times_us(batch, rank.after), factors), step_us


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
            {**sides[0], **sides[1]}, key=lambda m: (m is not None, -sides[0].get(m, 0))
        ):
            old, new = (side.get(module, 0.0) if side else None for side in sides)
            row = {"phase": phase, "module": module, "measured_us": old, "predicted_us": new}
            yield {**row, **(latencies if module is None else {})}
