"""Least squares on the logarithm of time, so that a short matmul counts as much as a long one."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace
from numpy.typing import NDArray
from scipy.optimize import least_squares

from inferprof.limits.chips import Chip
from inferprof.limits.chips.chip import Tuning
from inferprof.limits.matmul.plan import Floats, PipelineWork
from inferprof.limits.matmul.timing import time_pipeline, work_of

_OUTLIER_ERROR = 0.1  # larger errors count in proportion, not squared
_PRIOR_WEIGHT = 0.05  # leaving the chip's value by a factor of e costs as much as this error
_MARGIN = 0.01  # a start on a bound would stay there
_DIFFERENCE = 1e-4


class Range(NamedTuple):
    """The fit moves log(value + scale): by factors where the value is large, and still at zero."""

    low: float
    high: float
    scale: float = 0


class Rows(NamedTuple):
    """Measured matmuls, with the plans that each could run by."""

    work: PipelineWork[Floats]
    positions: NDArray[np.intp]
    """A row per matmul, of positions in `work`."""
    limits_us: Floats
    times_us: Floats


class Fit(NamedTuple):
    cost: float
    tuning: Tuning


class Objective:
    """How badly the constants in `ranges` explain some rows. The others stay as in `start`."""

    def __init__(
        self, rows: Rows, chip: Chip, ranges: Mapping[str, Range], start: Tuning, prior: Tuning
    ) -> None:
        self._rows, self._chip, self._names, self._start = rows, chip, tuple(ranges), start
        self._low, self._high, self._scale = np.array(list(ranges.values())).T
        self._prior = self._point(prior)

    def minimise(self, steps: int) -> Fit:
        low, high = np.log(self._low + self._scale), np.log(self._high + self._scale)
        found = least_squares(
            self._errors,
            np.clip(self._point(self._start), low + _MARGIN, high - _MARGIN),
            self._slopes,
            bounds=(low, high),
            loss="soft_l1",
            f_scale=_OUTLIER_ERROR,
            ftol=1e-3,
            max_nfev=steps,
        )
        values = np.exp(found.x) - self._scale
        values[values < 2 * _MARGIN * self._scale] = 0
        return Fit(found.cost, self._tuning([float(f"{value:.3g}") for value in values]))

    def _point(self, tuning: Tuning) -> Floats:
        values = [getattr(tuning, name) for name in self._names]
        shifted: Floats = np.clip(values, self._low, self._high) + self._scale
        return np.log(shifted)

    def _tuning(self, values: list[float]) -> Tuning:
        return replace(self._start, **dict(zip(self._names, values, strict=True)))

    def _totals_us(self, point: Floats, work: PipelineWork[Floats]) -> Floats:
        tuning = self._tuning((np.exp(point) - self._scale).tolist())
        return time_pipeline(work, self._chip, tuning).total_us

    def _errors_of(self, point: Floats, totals_us: Floats) -> Floats:
        misses = np.log(np.maximum(totals_us, self._rows.limits_us) / self._rows.times_us)
        return np.concatenate([misses, _PRIOR_WEIGHT * (point - self._prior)])

    def _errors(self, point: Floats) -> Floats:
        totals_us = self._totals_us(point, self._rows.work)[self._rows.positions]
        return self._errors_of(point, totals_us.min(axis=1))

    def _slopes(self, point: Floats) -> Floats:
        """Only the plans that win matter to a slope, which makes it cheap."""
        work, positions, *_ = self._rows
        fastest = self._totals_us(point, work)[positions].argmin(axis=1)
        winners = positions[np.arange(len(positions)), fastest]
        plans = work_of(column[winners] for column in astuple(work))
        return _jacobian(lambda near: self._errors_of(near, self._totals_us(near, plans)), point)


def _jacobian(function: Callable[[Floats], Floats], point: Floats) -> Floats:
    here = function(point)
    steps = _DIFFERENCE * np.eye(len(point))
    return np.column_stack([(function(point + step) - here) / _DIFFERENCE for step in steps])


def fitted_roofline_us(
    compute_us: Floats, memory_us: Floats, times_us: Floats, used: NDArray[np.bool_]
) -> Floats:
    """Times for all rows, from a launch time and two efficiencies fitted to the `used` ones."""

    def predicted_us(point: Floats) -> Floats:
        launch_us, compute_factor, memory_factor = np.exp(point).tolist()
        longer_us: Floats = np.maximum(compute_us * compute_factor, memory_us * memory_factor)
        return longer_us + float(launch_us)

    def errors(point: Floats) -> Floats:
        return np.log(predicted_us(point) / times_us)[used]

    start = np.log([times_us[used].min() / 2, 1.2, 1.2])
    found = least_squares(errors, start, bounds=(-30, 30), loss="soft_l1", f_scale=_OUTLIER_ERROR)
    return predicted_us(found.x)
