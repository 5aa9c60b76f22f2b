"""Fits the cost model to a file of measured runs, and scores it on runs that it has not seen."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
from msgspec import structs

from inferprof.errors import InputError
from inferprof.limits.chips import Chip
from inferprof.limits.chips.files import FORMAT_VERSION, chip_to_toml
from inferprof.simulate import case_files
from inferprof.simulate.case import Case
from inferprof.simulate.constants import SHARED, TYPICAL, Constants, Fitted, built_in, lineage
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.fitting import Evidence, Runs, evidence, fit
from inferprof.simulate.latencies import Floats
from inferprof.simulate.refitting import cautious_fit, settled_fit
from inferprof.simulate.simulation import simulate
from inferprof.table import Table
from inferprof.text.delimited import column_key

FOLDS = 5
LEAST_RUNS = 3
_RUNS_FOR_AN_INTERVAL = 30
_RUNS_FOR_A_FRESH_START = 1000
"""With fewer, the fit starts from the built-in constants and leans to them."""
_TOLERATED_ERROR = 0.03
"""By which the written constants may miss their own runs more than held-out fits do."""


class MeasuredRun(NamedTuple):
    case: Case
    tpot_ms: float | None
    ttft_ms: float | None

    @property
    def deployment(self) -> Case:
        """However it is spelt, so that it cannot be on both sides of a fold."""
        names = ("model", "chip", "framework", "precision", "kv_dtype")
        plain: dict[str, Any] = {name: column_key(getattr(self.case, name) or "") for name in names}
        plain |= dict.fromkeys(("concurrency", "rate", "input_len", "output_len"))
        return replace(self.case, **plain)


@dataclass(frozen=True)
class ServingCalibration:
    fitted: Fitted
    chip: Chip | None
    """That of all runs, if they share one."""
    errors: Table
    warnings: list[str]

    def toml(self) -> str:
        """With one chip it is also a chip file."""
        if self.chip:
            return chip_to_toml(structs.replace(self.chip, serving=self.fitted.tables()))
        head = {"version": FORMAT_VERSION, "serving_chips": self.fitted.chips}
        return tomli_w.dumps(head | {"serving": self.fitted.tables()})


def read_runs(path: Path, given: Mapping[str, Any], catalogue: Catalogue) -> list[MeasuredRun]:
    file = case_files.read_case_file(path, given)
    if not set(case_files.MEASURED) & set(file.columns):
        raise InputError(f"{path} has no measurements. Add the column tpot_ms, ttft_ms or both.")
    runs = file.read_each(
        lambda cells: MeasuredRun(
            case_files.parse_case(cells, given, catalogue),
            case_files.parse_measured_ms(cells, "tpot_ms"),
            case_files.parse_measured_ms(cells, "ttft_ms"),
        )
    )
    return [run for run in runs if run.tpot_ms or run.ttft_ms]


def calibrate_runs(runs: Sequence[MeasuredRun], catalogue: Catalogue) -> ServingCalibration:
    used, found, warnings = gather(runs, catalogue)
    if len(used) < LEAST_RUNS:
        raise InputError(" ".join((f"A fit needs {LEAST_RUNS} measured runs.", *warnings)))
    before = built_in()
    fresh = len(used) >= _RUNS_FOR_A_FRESH_START
    stacks = {each.stack for each in found}
    start = TYPICAL if fresh else before.of(_common(stacks))
    groupings: dict[str, list[Hashable]] = {
        "deployment": [run.deployment for run in used],
        "model": [run.deployment.model for run in used],
    }
    groupings = {name: keys for name, keys in groupings.items() if len(set(keys)) > 1}
    first = {catalogue.stack(run.case): catalogue.constants(run.case) for run in used}
    at_a_rate = any(run.case.rate for run in used)
    anew = partial(_simulated, list(zip(used, found, strict=True)), catalogue)
    by_stack, latest = (cautious_fit if at_a_rate else settled_fit)(found, first, start, anew)

    def held_out(keys: Sequence[Hashable]) -> Floats:
        if at_a_rate:
            return _held_out_ratios(latest, folds_of(keys), start, anew)
        return _held_out_ratios(found, folds_of(keys), start)

    groupings = groupings or {"run": list(range(len(used)))}
    ratios = {name: held_out(keys) for name, keys in groupings.items()}
    rows = [*_errors("before", None, Runs(found).ratios(dict(before.by_stack)))]
    rows += (row for name, each in ratios.items() for row in _errors("calibrated", name, each))
    shown = list(ratios.values())
    if at_a_rate and _is_worse(own := Runs(latest).ratios(by_stack), shown):
        shown = [own]
        rows += _errors("written", None, own)
        warnings.append(
            "The fit stopped early, as going on would put a run at a rate further off. The rows "
            "`written` have the errors of the written constants. Check that run's rate and batch "
            "limit, or fit without it."
        )
    low, high = before.tpot_low_factor, before.tpot_high_factor
    if sum(each.tpot_us is not None for each in found) >= _RUNS_FOR_AN_INTERVAL:
        low, high = np.nanpercentile([1 / each[0] for each in shown], [10, 90])
    chips = {chip.name: chip for chip in (catalogue.chip(run.case.chip) for run in used)}
    fitted = Fitted(by_stack, min(float(low), 1), max(float(high), 1), tuple(sorted(chips)))
    only = chips.popitem()[1] if len(chips) == 1 else None
    return ServingCalibration(fitted, only, Table.from_dicts(rows), warnings)


def _simulated(
    runs: Sequence[tuple[MeasuredRun, Evidence]],
    catalogue: Catalogue,
    by_stack: dict[str, Constants],
    chosen: Iterable[bool] = repeat(True),
) -> list[Evidence]:
    """A run keeps its first evidence if these constants take it past the limit on steps."""
    catalogue = copy(catalogue)
    catalogue.fitted = replace(built_in(), by_stack=by_stack)
    return [(gather([run], catalogue)[1] or [first])[0] for run, first in compress(runs, chosen)]


def _is_worse(ratios: Floats, held_out: Sequence[Floats]) -> bool:
    own, *others = (np.nanmedian(np.abs(each - 1)) for each in (ratios, *held_out))
    return bool(own > max(others) + _TOLERATED_ERROR)


def _common(stacks: set[str]) -> str:
    """The narrowest table that stands for all of them."""
    return [name for name in lineage(min(stacks)) if all(name in lineage(s) for s in stacks)][-1]


def calibrate_steps(
    steps: Sequence[Evidence], sizes: Sequence[Hashable], chip: Chip
) -> ServingCalibration:
    """Each step counts as a run. Those of one size are held out together."""
    before = built_in()
    start = before.of(SHARED)
    name, keys = ("step size", sizes) if len(set(sizes)) > 1 else ("step", range(len(steps)))
    ratios = _held_out_ratios(steps, folds_of(keys), start)
    rows = (
        *_errors("before", None, Runs(steps).ratios({SHARED: start})),
        *_errors("calibrated", name, ratios),
    )
    fitted = replace(before, by_stack=fit(steps, start), chips=(chip.name,))
    return ServingCalibration(
        fitted, chip, Table.from_dicts(r | {"latency": "step"} for r in rows), []
    )


def gather(
    runs: Sequence[MeasuredRun], catalogue: Catalogue
) -> tuple[list[MeasuredRun], list[Evidence], list[str]]:
    """The runs that can be simulated, their evidence, and a warning about the others."""
    used, found, causes = [], [], []
    for run in runs:
        try:
            simulation = simulate(run.case, catalogue)
        except InputError as error:
            causes.append(str(error))
            continue
        stack, constants = catalogue.stack(run.case), catalogue.constants(run.case)
        used.append(run)
        own = evidence(simulation, stack, constants, run.tpot_ms, run.ttft_ms)
        found.append(own._replace(deployment=run.deployment))
    return used, found, [f"{len(causes):,} runs are left out. The first: {c}" for c in causes[:1]]


def folds_of(keys: Sequence[Hashable]) -> list[int]:
    """Each of a few groups is a fold of its own."""
    groups = list(dict.fromkeys(keys))
    count = len(groups) if len(groups) <= 2 * FOLDS else FOLDS
    fold_of = dict(
        zip(groups, np.random.default_rng(0).permutation(len(groups)) % count, strict=True)
    )
    return [int(fold_of[key]) for key in keys]


def _held_out_ratios(
    found: Sequence[Evidence],
    folds: list[int],
    start: Constants,
    simulate_anew: Callable[[dict[str, Constants], Iterable[bool]], list[Evidence]] | None = None,
) -> Floats:
    ratios = np.empty((2, len(found)))
    for fold in set(folds):
        unseen = np.array(folds) == fold
        constants = fit(list(compress(found, ~unseen)), start)
        own = simulate_anew(constants, unseen) if simulate_anew else [*compress(found, unseen)]
        ratios[:, unseen] = Runs(own).ratios(constants)
    return ratios


def _errors(model: str, held_out_by: str | None, ratios: Floats) -> Iterator[dict[str, Any]]:
    for latency, each in zip(("tpot", "ttft"), ratios, strict=True):
        if len(known := each[np.isfinite(each)]):
            median, p90 = np.percentile(100 * np.abs(known - 1), [50, 90])
            yield {
                "latency": latency,
                "model": model,
                "median_error_percent": float(median),
                "p90_error_percent": float(p90),
                "rows": len(known),
                "held_out_by": held_out_by,
            }
