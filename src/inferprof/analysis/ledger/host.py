"""What each rank's host was doing at any moment."""

import numpy as np

from inferprof.analysis.ledger.accounts import BETWEEN_STEPS, REST_OF_STEP
from inferprof.analysis.ledger.intervals import Intervals
from inferprof.views import Views, cached_per_capture
from inferprof.views.steps import stages

_UNKNOWN, _BETWEEN, _IN_STEP, _FIRST_STAGE = range(4)
_ALL_TIME = np.array([np.iinfo(np.int64).min, np.iinfo(np.int64).max])


class Host:
    def __init__(self, views: Views) -> None:
        times = stages.stage_times(views)
        self._stages = times.pieces[times.pieces.kind == stages.Kind.STAGE]
        self._stage_leaders = times.iterations["rank"][self._stages.iteration]
        used, self._stage_codes = np.unique(self._stages.name, return_inverse=True)
        self.names = [None, BETWEEN_STEPS, REST_OF_STEP, *(times.names[each] for each in used)]
        """By the labels of `activity`."""
        found = views.arrays(
            """SELECT rank, leader, start_ns, start_ns + coalesce(host_ns, 0) AS end_ns
            FROM host_steps"""
        )
        self._steps = {name: np.asarray(column) for name, column in found.items()}

    def activity(self, rank: int) -> Intervals:
        """Intervals that cover all time."""
        own = self._steps["rank"] == rank
        start_ns, end_ns = self._steps["start_ns"][own], self._steps["end_ns"][own]
        steps = Intervals.first_come(start_ns, end_ns, np.full_like(start_ns, _IN_STEP))
        shared = np.isin(self._stage_leaders, np.unique(self._steps["leader"][own]))
        staged = Intervals.first_come(
            self._stages.start_ns[shared],
            self._stages.end_ns[shared],
            self._stage_codes[shared] + _FIRST_STAGE,
        )
        bounds = (steps.start_ns, steps.end_ns, staged.start_ns, staged.end_ns)
        edges_ns = np.sort(np.concatenate((_ALL_TIME, *bounds)))
        edges_ns = edges_ns[np.append(True, edges_ns[1:] > edges_ns[:-1])]  # np.unique is slower
        whole = Intervals(edges_ns[:-1], edges_ns[1:], np.arange(len(edges_ns) - 1))
        # Where a step's end is not recorded, nothing is known to lie between steps.
        label = np.full_like(whole.label, _BETWEEN if len(steps.label) else _UNKNOWN)
        for layer in (steps, staged):
            covered, labels = whole.cut_by(layer)
            label[covered.label] = labels
        return Intervals(whole.start_ns, whole.end_ns, label)


@cached_per_capture
def host_of(views: Views) -> Host:
    return Host(views)
