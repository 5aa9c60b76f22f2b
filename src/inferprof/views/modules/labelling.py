"""Labels each distinct sequence once for all hints with which it is read alike."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from inferprof.views import Views, per_capture
from inferprof.views.modules.hints import ALL_HINTS, Hints
from inferprof.views.modules.layers import label_step
from inferprof.views.modules.runs import Sequence, runs_of


class Labelled(NamedTuple):
    """`Labels` with the arrays' bytes, as thousands of those are quick to load and to join."""

    modules: bytes
    layers: bytes
    begins_late: bool
    alike: frozenset[Hints]


def labelled(views: Views, hints: Hints) -> list[list[Labelled]]:
    """The steps of each of `runs_of`."""
    return views.pickled(["labels", hints], partial(_labelled, views, hints))


def label_for_all_models(views: Views) -> None:
    for hints in ALL_HINTS:
        labelled(views, hints)


def _labelled(views: Views, hints: Hints) -> list[list[Labelled]]:
    chosen, known = {}, _known(views)
    for sequence in dict.fromkeys(each for run in runs_of(views) for each in run.sequences):
        found = next((each for each in known[sequence] if hints in each.alike), None)
        if found is None:
            modules, layers, begins_late, alike = label_step(*sequence, hints)
            found = Labelled(modules.tobytes(), layers.tobytes(), begins_late, alike)
            known[sequence].append(found)
        chosen[sequence] = found
    return [[chosen[each] for each in run.sequences] for run in runs_of(views)]


@per_capture
def _known(views: Views) -> dict[Sequence, list[Labelled]]:
    return defaultdict(list)
