"""The rows of the views that sum up kernels by their module."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.lookups import Figures, Flags, distinct, nullable
from inferprof.views import Views
from inferprof.views.modules.grids import Grid, for_each_grid
from inferprof.views.modules.likeness import StepKinds, likeness_of, step_kinds
from inferprof.views.modules.rows import module_names, of_steps
from inferprof.views.modules.runs import NO_CALL

_Columns = Mapping[str, NDArray[Any]]


def module_times(views: Views) -> Iterator[dict[str, Any]]:
    for run, parts in for_each_grid(views, partial(_module_times, step_kinds(views))):
        found = _joined(parts)
        in_layers = ("in_layers_ns", "slowest_layer_ns", "slowest_own_layer")
        yield {
            **found,
            **of_steps(run, found["step"]),
            **{name: nullable(found[name], found["sound_layers"] > 0) for name in in_layers},
            "module": module_names(found["module"]),
        }


def _module_times(kinds: StepKinds, grid: Grid) -> _Columns:
    count, sound, recorded_ns = grid.by_row(), grid.holding(), grid.by_cell(grid.duration_ns)
    likeness, weighted_ns = likeness_of(grid, kinds, count, sound), grid.duration_ns
    misnamed, stands_for = np.zeros_like(count), np.ones(len(count))
    if grid.weight is not None:
        misnamed, wrong = grid.by_row(grid.weight == 0), grid.holding(grid.weight == 0)
        sound[wrong], recorded_ns[wrong] = False, 0
        weighted_ns, stands_for = weighted_ns * grid.weight, _stands_for(grid, sound, wrong)
    sound[:, 0], recorded_ns[:, 0] = False, 0
    rows, slowest = np.flatnonzero(count), recorded_ns.argmax(axis=1)
    slowest[slowest == 0] = sound[slowest == 0].argmax(axis=1)  # All its layers took no time.
    layers = np.bitwise_count(np.packbits(sound, axis=1)).sum(axis=1, dtype=np.int64)
    found = {
        "sound_layers": layers,
        "layers": np.rint(layers * stands_for).astype(np.int64),
        "count": count,
        "misnamed": misnamed.astype(np.int64),
        "duration_ns": grid.by_row(weighted_ns),
        "compute_ns": grid.by_row(weighted_ns * grid.run.computes[grid.kernels]),
        "in_layers_ns": recorded_ns.sum(axis=1).astype(np.int64),
        "slowest_layer_ns": recorded_ns[np.arange(len(slowest)), slowest].astype(np.int64),
        "slowest_own_layer": slowest - 1,
        "likeness": likeness,
    }
    return grid.keys(rows) | {name: column[rows] for name, column in found.items()}


def _stands_for(grid: Grid, sound: Flags, wrong: Flags) -> Figures:
    """By row: for how many of its step's layers a sound one stands, whatever its kind."""
    sound_layers, wrong_layers = (
        cells.reshape(-1, len(grid.modules), cells.shape[1])[..., 1:].any(axis=1).sum(axis=1)
        for cells in (sound, wrong)
    )
    ratios: Figures = 1 + wrong_layers / np.maximum(sound_layers, 1)
    return ratios.repeat(len(grid.modules))


def layer_times(views: Views) -> Iterator[dict[str, Any]]:
    found = for_each_grid(views, partial(_cells, step_kinds(views)))
    for _, own in groupby(found, lambda each: (each[0].rank, each[0].device)):
        yield _summed_over_steps(list(chain(*(parts for _, parts in own))))


def _cells(kinds: StepKinds, grid: Grid) -> _Columns:
    """Those that hold kernels, row by row, and each row's likeness and number of them."""
    held = grid.holding()
    cells = np.flatnonzero(held)
    widths = np.diff(cells.searchsorted(np.arange(0, held.size + 1, grid.shape[1])))
    starts = np.repeat(np.arange(0, held.size, grid.shape[1]), widths)
    return {
        "likeness": likeness_of(grid, kinds, grid.by_row(), held)[widths > 0],
        "width": widths[widths > 0],
        "layer": (cells - starts - 1).astype(np.int16),
        "count": grid.by_cell().take(cells),
        "duration_ns": grid.by_cell(grid.duration_ns).take(cells),
    }


def _summed_over_steps(parts: Sequence[_Columns]) -> dict[str, Any]:
    """Rows that are alike have the same cells in the same order."""
    rows = _joined([{name: each[name] for name in ("likeness", "width")} for each in parts])
    firsts, kind = distinct(rows["likeness"])
    widths = rows["width"][firsts]
    edges = np.cumsum([len(each["width"]) for each in parts[:-1]], dtype=np.int64)
    starts = np.split((widths.cumsum() - widths)[kind], edges)
    layer, count = np.zeros((2, widths.sum()), np.int64)
    own_ns, longest_ns = np.zeros((2, len(layer)))
    for each, start in zip(parts, starts, strict=True):
        width = each["width"]
        at = np.repeat(start + width - width.cumsum(), width)
        at += np.arange(len(at))
        layer[at] = each["layer"]
        np.add.at(count, at, each["count"])
        np.add.at(own_ns, at, each["duration_ns"])
        np.maximum.at(longest_ns, at, each["duration_ns"])
    return {
        "likeness": rows["likeness"][firsts].repeat(widths),
        "own_layer": nullable(layer, layer >= 0),
        "steps": np.bincount(kind).repeat(widths),
        "count": count,
        "own_us": own_ns / 1000,
        "longest_us": longest_ns / 1000,
    }


def module_calls(views: Views) -> Iterator[dict[str, Any]]:
    for run, parts in for_each_grid(views, _module_calls):
        if run.works:
            found = _joined(parts)
            own_work, call = run.works.own_work[found["work"]], run.works.shared_call[found["work"]]
            yield {
                **found,
                **of_steps(run, found["step"]),
                "own_work": nullable(own_work, own_work > 0),
                "call": nullable(call, call != NO_CALL),
                "calls": np.where(call == NO_CALL, found["count"], 1),
            }


def _module_calls(grid: Grid) -> _Columns:
    if not (works := grid.run.works):
        return {}
    work = works.of_kernel[grid.kernels]
    weight = np.ones(len(work)) if grid.weight is None else grid.weight
    firsts, group = distinct(grid.row * len(works.own_work) + work, weight.view(np.int64))
    return grid.keys(grid.row[firsts]) | {
        "work": work[firsts],
        "weight": weight[firsts],
        "count": np.bincount(group),
        "duration_ns": np.bincount(group, grid.duration_ns).astype(np.int64),
    }


def _joined(parts: Sequence[_Columns]) -> _Columns:
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
