"""A fit holds the waits and the mix of steps fixed, so runs are simulated anew as it moves."""

from collections.abc import Callable, Sequence

import numpy as np

from inferprof.simulate.constants import Constants
from inferprof.simulate.fitting import Evidence, Runs, fit
from inferprof.simulate.latencies import Floats

ByStack = dict[str, Constants]
Simulate = Callable[[ByStack], Sequence[Evidence]]

_MOST_REFITS, _SETTLED_RATIO = 4, 1.03
_MOST_TRIALS, _SHORTEST_TRIAL_RATIO = 12, 1.01
_WORST_LOSS_RATIO = 1.25


def settled_fit(
    found: Sequence[Evidence], now: ByStack, start: Constants, simulate: Simulate
) -> tuple[ByStack, Sequence[Evidence]]:
    """The constants, and the latest evidence. `found` was simulated with those of `now`."""
    fitted = fit(found, start)
    for _ in range(_MOST_REFITS):
        if _move(found, now, fitted) < _SETTLED_RATIO:
            break
        now, found = fitted, simulate(fitted)
        fitted = fit(found, start)
    return fitted, found


def cautious_fit(
    found: Sequence[Evidence], now: ByStack, start: Constants, simulate: Simulate
) -> tuple[ByStack, Sequence[Evidence]]:
    """At a rate, slower steps also mean fuller ones, so a fit overshoots.

    Its move is halved until the simulated runs come closer to the measured ones.
    """
    fitted, share = fit(found, start), 1.0
    now = {name: now.get(name, start) for name in fitted}
    for _ in range(_MOST_TRIALS):
        trial: ByStack = {
            name: {key: value + share * (fitted[name][key] - value) for key, value in own.items()}
            for name, own in now.items()
        }
        if _move(found, now, trial) < _SHORTEST_TRIAL_RATIO:
            break
        if _is_closer(Runs(tried := simulate(trial)).ratios(trial), Runs(found).ratios(now)):
            now, found, fitted = trial, tried, fit(tried, start)
        else:
            share /= 2
    return now, found


def _move(found: Sequence[Evidence], before: ByStack, after: ByStack) -> float:
    """The ratio by which nine in ten latencies change at most."""
    moves = Runs(found).ratios(after) / Runs(found).ratios(before)
    return float(np.nanpercentile(np.maximum(moves, 1 / moves), 90))


def _is_closer(ratios: Floats, before: Floats) -> bool:
    """Only a tenth of the runs may lose much: the fit cannot see the way back from an overload."""
    losses = np.abs(np.log(ratios)) - np.abs(np.log(before))
    worst_first = np.argsort(-np.fmax(*losses))
    losses = losses[:, worst_first[len(worst_first) // 10 :]]
    return bool(np.nanmean(losses) < 0 and np.nanmax(losses) < np.log(_WORST_LOSS_RATIO))
