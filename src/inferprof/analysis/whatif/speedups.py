"""Modules that are made faster, by a given factor or by fixing a finding."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from inferprof.analysis.findings import findings
from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.measured import IDLE, WHOLE, MeasuredStep, Times
from inferprof.capture.schema import PHASES
from inferprof.errors import InputError, one_of
from inferprof.views import Views
from inferprof.views.modules.names import COLLECTIVES, PROJECTIONS, SMALL_MODULES

_OF_SCHEDULING = ("queueing", "small_batches", "decode_stalled", "kv_pressure")
_OF_WAITING = ("pipeline_bubble", "uneven_experts", "uneven_data_parallel")
_OF_IDLING = ("host_bound", "launch_bound")
_OF_MATMULS = ("matmul_plan", "matmul_alignment")
_OF_TUNING = ("slow_module", *_OF_MATMULS)
_SAVES_IN = {
    **dict.fromkeys(_OF_IDLING, (IDLE,)),
    **dict.fromkeys(("exposed_communication", "straggler", "slow_link"), COLLECTIVES),
    **dict.fromkeys(_OF_WAITING, (*COLLECTIVES, IDLE)),
    **dict.fromkeys(_OF_MATMULS, PROJECTIONS),
    "tiny_kernels": SMALL_MODULES,
}
_LEAST_LEFT_SHARE = 1e-3
_PLACED_SHARE = 0.9
"""Of a saving. If its modules take less time, it must lie elsewhere."""
Factors = Mapping[tuple[str, str], float]
"""What is left of each time, by phase and module, where it is not all."""


class Speedups(NamedTuple):
    factors: Factors
    paced: Factors
    """Those that only change how quick the kernels or the host are, not how many it launches."""
    is_spread: bool = False
    """Whether a saving was spread over all modules, as its place is not known."""

    @property
    def tunes_kernels(self) -> bool:
        return any(module != IDLE for _, module in self.paced)


def sped(phase: str, times_us: Times, factors: Factors) -> Times:
    if not factors:
        return times_us
    return {name: time_us * factors.get((phase, name), 1) for name, time_us in times_us.items()}


def speedups_of(views: Views, steps: Sequence[MeasuredStep], changes: Changes) -> Speedups:
    factors: dict[tuple[str, str], float] = {}
    modules = sorted({module for step in steps for module in step.times_us})
    if any(step.host_bound for step in steps) and (
        IDLE in changes.speedups or changes.fix == "host_bound_steps"
    ):
        raise InputError(
            "The kernels of host-bound steps are not recorded, so what a quicker host would leave "
            "of them is not known. Use a trace of torch.profiler."
        )
    for module, speedup in changes.speedups.items():
        one_of("module", module, modules)
        for key in product(PHASES, (WHOLE, IDLE) if module == WHOLE else (module,)):
            factors[key] = factors.get(key, 1) / speedup
    given = dict(factors)
    if changes.fix is None:
        return Speedups(factors, given)
    found = findings(views)
    if not found:
        raise InputError("The capture has no findings to fix.")
    one_of("finding", changes.fix, list(dict.fromkeys(row["id"] for row in found)))
    if changes.fix in _OF_SCHEDULING:
        raise InputError(
            f"{changes.fix} is a matter of scheduling. "
            "Set max_batch_size, max_step_tokens, concurrency or rate instead."
        )
    ranks, is_spread = len({step.rank for step in steps}), False
    for row in (row for row in found if row["id"] == changes.fix):
        own, saving_us = row["evidence"].get("module"), ranks * row["saving_us"]
        phases = [row["evidence"].get("phase")] if own else _phases_of(changes.fix, steps)
        spent_us: dict[str, float] = defaultdict(float)
        for step in (step for step in steps if step.phase in phases):
            for name, time_us in step.times_us.items():
                spent_us[name] += step.repeats * time_us
        named = [own] if own else _SAVES_IN.get(changes.fix, ())
        chosen = [name for name in named if name in spent_us]
        if sum(spent_us[name] for name in chosen) < _PLACED_SHARE * saving_us:
            chosen, is_spread = modules, len(modules) > 1
        left = max(1 - saving_us / (sum(spent_us[name] for name in chosen) or 1), _LEAST_LEFT_SHARE)
        for key in ((str(phase), name) for phase in phases for name in chosen):
            factors[key] = left * factors.get(key, 1)
    is_paced = changes.fix in (*_OF_TUNING, *_OF_IDLING) and not is_spread
    return Speedups(factors, factors if is_paced else given, is_spread)


def _phases_of(finding: str, steps: Sequence[MeasuredStep]) -> list[str]:
    """A finding on idle time is measured between kernels, which host-bound steps lack."""
    untimed = {s.phase for s in steps} - {s.phase for s in steps if not s.host_bound}
    return [each for each in PHASES if each not in untimed or finding not in _OF_IDLING]
