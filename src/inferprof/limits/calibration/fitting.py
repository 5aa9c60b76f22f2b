"""The search for a tuning: which constants are free, and where it starts from."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from inferprof.limits.calibration.measurements import Measurement
from inferprof.limits.calibration.objective import Fit, Objective, Range, Rows
from inferprof.limits.chips import Chip
from inferprof.limits.chips.chip import Tuning
from inferprof.limits.matmul.plan import Floats, PipelineWork
from inferprof.limits.matmul.prediction import choices_for_any_tuning

_LEAST_CONSTANTS = 3
_SHAPES_PER_CONSTANT = 5
_SHAPES_TO_TELL_TILES = 100
_MOST_STEPS = 40
_STEPS_AFTER_JUMP = 15


def _ranges(chip: Chip) -> dict[str, Range]:
    """What each constant may be. Few measurements settle only the first few."""
    on_ascend = {
        "core_start_us": Range(0, 1e3, 1),
        "misaligned_cost": Range(0, 10, 0.2),
        "conflict_cost": Range(0, 10, 0.2),
    }
    return {
        "compute_efficiency": Range(0.01, 1),
        "memory_efficiency": Range(0.01, 1),
        "launch_us": Range(0, 1e4, 1),
        "serial_share": Range(0, 1, 0.1),
        "resident_share": Range(0, 1, 0.1),
        "cache_tb_per_s": Range(chip.memory_tb_per_s, 10 * chip.memory_tb_per_s),
        "core_gb_per_s": Range(1, 1e4),
        "round_us": Range(0, 100, 0.5),
        "dispatch_us": Range(0, 1e4, 10),
        "weight_copies": Range(1, 100),
        "reread_miss_share": Range(0, 1, 0.1),
        "sync_us": Range(0, 1e3, 1),
        "command_ns": Range(0, 1e3, 20),
        **(on_ascend if chip.ascend else {}),
    }


def _jumps(quickest_us: float) -> list[Mapping[str, float]]:
    """A threshold that no measurement is near has no slope to follow, so it is moved in jumps."""
    return [
        {"smallest_tile": 128},
        {"smallest_tile": 64},
        {"dispatch_us": quickest_us},
        {"resident_share": 0.6},
        {"resident_share": 0.6, "weight_copies": 6},
        {"resident_share": 0},
        {"sync_us": 50},
        {"sync_us": 2},
        {"smallest_tile": 16},
    ]


class Fitter:
    """Fits any subset of some measurements of one dtype. Their plans are made only once."""

    def __init__(self, measurements: Sequence[Measurement], limits_us: Floats, chip: Chip) -> None:
        self._problems = [measurement.problem for measurement in measurements]
        self._times_us = np.array([measurement.latency_us for measurement in measurements])
        self._limits_us, self._chip = limits_us, chip
        self._prior = chip.tuning_for(self._problems[0].dtype)
        self._plans = cache(self._plan_all)

    def fit(self, used: NDArray[np.bool_]) -> tuple[Tuning, set[str]]:
        """The tuning, and the names of the constants that were free."""
        shapes = len({self._problems[at] for at in np.flatnonzero(used)})
        count = max(_LEAST_CONSTANTS, shapes // _SHAPES_PER_CONSTANT)
        ranges = dict(islice(_ranges(self._chip).items(), count))
        free = {*ranges, *(["smallest_tile"] if shapes >= _SHAPES_TO_TELL_TILES else [])}

        def descend(start: Tuning, steps: int) -> Fit:
            work, positions = self._plans(start.smallest_tile)
            rows = Rows(work, positions[used], self._limits_us[used], self._times_us[used])
            return Objective(rows, self._chip, ranges, start, self._prior).minimise(steps)

        best = descend(self._prior, _MOST_STEPS)
        for changes in _jumps(float(np.percentile(self._times_us[used], 5))):
            start = replace(best.tuning, **changes)
            if changes.keys() <= free and start != best.tuning:
                best = min(best, descend(start, _STEPS_AFTER_JUMP), key=lambda fit: fit.cost)
        return descend(best.tuning, _MOST_STEPS).tuning, free

    def _plan_all(self, smallest_tile: int) -> tuple[PipelineWork[Floats], NDArray[np.intp]]:
        """The work of every plan, and for each matmul, the positions of its plans."""
        tuning = replace(self._prior, smallest_tile=smallest_tile)
        offered = choices_for_any_tuning(
            self._problems, replace(self._chip, tuning={"default": tuning})
        )
        lasts = np.append(offered.starts[1:], len(offered.work.rounds)) - 1
        positions = offered.starts[:, None] + np.arange((lasts - offered.starts).max() + 1)
        return offered.work, np.minimum(positions, lasts[:, None])
