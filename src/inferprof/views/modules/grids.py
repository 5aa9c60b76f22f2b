"""Sums kernels by step, module and layer, ten times as fast as SQL's grouping."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Figures, Flags
from inferprof.views import Views
from inferprof.views.modules.names import MODULES
from inferprof.views.modules.placing import Places
from inferprof.views.modules.reuse import placed
from inferprof.views.modules.runs import Run, runs_of
from inferprof.views.steps.chunks import for_each

_CELLS_AT_ONCE = 2**18
"""Their arrays stay in the CPU's cache."""
T = TypeVar("T")


class Grid(NamedTuple):
    """Some steps of a run. It has a row for each module in each step, and a column for each layer.

    The first column is for what lies outside the layers.
    """

    run: Run
    steps: slice
    kernels: slice
    first_place: int
    """That of its first step's first module, among the rows of all grids."""
    modules: Integers
    shape: tuple[int, int]
    row: Integers
    """Of each kernel, as are the fields below."""
    cell: Integers
    duration_ns: Figures
    weight: Figures | None

    def by_row(self, figures: Figures | None = None) -> NDArray[Any]:
        """The kernels' figures, summed, or else their count."""
        return np.bincount(self.row, figures, self.shape[0])

    def by_cell(self, figures: Figures | None = None) -> NDArray[Any]:
        return np.bincount(self.cell, figures, self.shape[0] * self.shape[1]).reshape(self.shape)

    def holding(self, kernels: Flags | slice = slice(None)) -> Flags:
        """The cells that have any of these."""
        found = np.zeros(self.shape, bool)
        found.ravel()[self.cell[kernels]] = True
        return found

    def keys(self, rows: Integers) -> dict[str, Integers]:
        """Their steps, their modules' codes, and their own `place`."""
        step, number = np.divmod(rows, len(self.modules))
        module = self.modules[number]
        place = self.first_place + step * len(MODULES) + module
        return {"step": self.run.steps[self.steps][step], "module": module, "place": place}


def for_each_grid(views: Views, measure: Callable[[Grid], T]) -> list[tuple[Run, list[T]]]:
    runs = runs_of(views)
    firsts = accumulate((len(run.steps) * len(MODULES) for run in runs), initial=0)
    parts = list(zip(runs, placed(views), firsts, strict=False))
    return for_each(parts, lambda part: (part[0], list(map(measure, _grids(*part)))))


def _grids(run: Run, places: Places, first_place: int) -> Iterator[Grid]:
    codes = places.module.tobytes()
    modules = np.array([code for code in range(len(MODULES)) if code in codes])
    number = np.zeros(len(MODULES), np.int64)
    number[modules] = np.arange(len(modules))
    columns = int(places.layer.max()) + 2
    at_once = max(_CELLS_AT_ONCE // (len(modules) * columns), 1)
    for first, end in pairwise([*range(0, len(run.steps), at_once), len(run.steps)]):
        kernels, rows = slice(run.edges[first], run.edges[end]), (end - first) * len(modules)
        row = np.repeat(np.arange(0, rows, len(modules)), np.diff(run.edges[first : end + 1]))
        row += number.take(places.module[kernels])
        cell = row * columns
        cell += places.layer[kernels] + 1
        yield Grid(
            run,
            slice(first, end),
            kernels,
            first_place + first * len(MODULES),
            modules,
            (rows, columns),
            row,
            cell,
            run.duration_ns[kernels].astype(np.float64),
            None if places.weight is None else places.weight[kernels],
        )
