"""Which of a phase's steps are compared, and by which of their times."""

from typing import NamedTuple

import numpy as np

from inferprof.analysis.compare.matching import Match, Steps, match, steps_of, without_warm_up
from inferprof.analysis.compare.samples import Samples
from inferprof.analysis.compare.statistics import Floats
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags

STEP_TIME, BUSY_TIME = "step time", "busy time"
_TIME_COLUMNS = {STEP_TIME: "duration_us", BUSY_TIME: "busy_us"}
_ENOUGH_STEPS = 8


class Side:
    def __init__(self, samples: Samples, by: str) -> None:
        self.samples = samples
        self.parts = {
            "stage": samples.stages(),
            "idle": {"device idle": samples.idle()},
            "module": samples.modules(),
            "operator": samples.operators(by),
        }

    def time_us(self, measure: str) -> Floats:
        return self.samples.largest(_TIME_COLUMNS[measure])

    def of_phase(self, phase: str | None) -> Integers:
        return np.flatnonzero((self.samples.phase == phase) | (phase is None))

    def times(self, kind: str, name: str, samples: Integers) -> Floats | None:
        part = self.parts[kind].get(name)
        return None if part is None else part.within(samples, self.samples.count)


class Choice(NamedTuple):
    measure: str
    old: Steps
    new: Steps
    """Those that were to be matched."""
    matched: Match | None
    blind: Integers
    """The capture's steps that are left out as some of their work may be unrecorded."""
    blind_in_baseline: int
    warms_up: bool


def choose(old: Side, in_old: Integers, new: Side, in_new: Integers) -> Choice:
    """A step whose idle time is unknown may lack kernels, or hold other steps' work."""
    sides = (old, in_old), (new, in_new)
    # With many ranks, most steps may be blind on one of them.
    for old_blind, new_blind in zip(old.samples.blind(), new.samples.blind(), strict=True):
        old_lost, new_lost = old_blind[in_old], new_blind[in_new]
        if _leaves_enough(old_lost) and _leaves_enough(new_lost):
            chosen = _chosen(STEP_TIME, (old, in_old[~old_lost]), (new, in_new[~new_lost]))
            return chosen._replace(blind=in_new[new_lost], blind_in_baseline=int(old_lost.sum()))
    timed = [(side, rows[~np.isnan(side.time_us(BUSY_TIME)[rows])]) for side, rows in sides]
    if all(len(rows) for _, rows in timed):
        return _chosen(BUSY_TIME, *timed)
    return _chosen(STEP_TIME, *sides)


def _leaves_enough(lost: Flags) -> bool:
    return not lost.any() or int((~lost).sum()) >= max(min(len(lost) / 2, _ENOUGH_STEPS), 2)


def _chosen(measure: str, *sides: tuple[Side, Integers]) -> Choice:
    runs = [(steps_of(side.samples, rows), side.time_us(measure)) for side, rows in sides]
    old, new = without_warm_up(*runs)
    matched = match(old, new) if len(old.sample) and len(new.sample) else None
    warms_up = len(old.sample) + len(new.sample) < sum(len(rows) for _, rows in sides)
    return Choice(measure, old, new, matched, np.zeros(0, np.int64), 0, warms_up)
