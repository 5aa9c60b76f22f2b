"""What each step's kernels show of its modules, from which their fusion can be told."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Figures, opening
from inferprof.views import Views
from inferprof.views.modules.grids import Grid, for_each_grid
from inferprof.views.modules.names import MODULES
from inferprof.views.modules.roles import MATMUL
from inferprof.views.modules.runs import NO_STEP


class Held(NamedTuple):
    """Of one module, within the layers. Misnamed layers' matmuls do not count."""

    layers: int
    matmuls: int


Modules = Mapping[str, Held]
"""Those that a step has kernels of."""


def held_by_steps(views: Views) -> tuple[dict[str, Integers], list[Modules]]:
    """The arrays `rank`, `step` and `kind`, and what a step of each kind holds."""
    of_step: dict[tuple[int, int], bytes] = defaultdict(bytes)
    for run, parts in for_each_grid(views, _counts):
        for step, counts in zip(run.steps.tolist(), chain(*parts), strict=True):
            if step != NO_STEP:
                of_step[run.rank, step] += counts  # A process may drive several devices.
    kinds: dict[bytes, int] = {}
    rows = [(*key, kinds.setdefault(counts, len(kinds))) for key, counts in of_step.items()]
    columns = np.array(rows, np.int64).reshape(-1, 3).T
    tables = (np.frombuffer(each, np.int32).reshape(-1, 3).tolist() for each in kinds)
    held: list[Modules] = [{MODULES[code]: Held(*own) for code, *own in each} for each in tables]
    return dict(zip(("rank", "step", "kind"), columns, strict=True)), held


def _counts(grid: Grid) -> list[bytes]:
    """For each step, the code and the `Held` of each of its modules."""
    in_layers = (cells[:, 1:].sum(axis=1) for cells in (grid.holding(), _matmuls(grid)))
    table = np.stack([np.resize(grid.modules, grid.shape[0]), *in_layers], axis=1).astype(np.int32)
    width = len(grid.modules)
    steps = zip(table.reshape(-1, width, 3), grid.by_row().reshape(-1, width) > 0, strict=True)
    return [own[is_present].tobytes() for own, is_present in steps]


def _matmuls(grid: Grid) -> Figures:
    """By cell. A split K counts once, and so do a CPU's operator and those that it calls."""
    roles = "".join(each.roles for each in grid.run.sequences[grid.steps])
    is_matmul = np.frombuffer(roles.encode(), np.uint8) == ord(MATMUL)
    if grid.run.in_sequences is not None:
        calls = grid.run.in_sequences[grid.kernels]
        is_matmul = is_matmul.take(calls - calls[0], mode="clip") & opening(calls)
    if grid.weight is not None:
        is_matmul &= grid.weight > 0
    return grid.by_cell(is_matmul.astype(np.float64))
