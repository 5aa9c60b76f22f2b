"""A reading's kernels, one by one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.capture.lookups import narrow, nullable
from inferprof.views import Views
from inferprof.views.modules.names import MODULES
from inferprof.views.modules.pipeline import first_layers
from inferprof.views.modules.reuse import placed
from inferprof.views.modules.runs import NO_STEP, Run, runs_of


def rank_modules(views: Views) -> Iterator[dict[str, Any]]:
    for run, places in zip(runs_of(views), placed(views), strict=True):
        yield of_steps(run, narrow(run.steps).repeat(np.diff(run.edges))) | {
            "id": run.ids,
            "duration_ns": run.duration_ns,
            "computes": run.computes,
            "own_layer": nullable(places.layer, places.layer >= 0),
            "module": module_names(places.module),
            "weight": np.ones(len(run.ids), np.int8) if places.weight is None else places.weight,
        }


def kernels_of_step(views: Views, rank: int, step: int) -> pa.Table:
    """With `id`, `own_layer` and `module`. All other kernels' need not be stored for this."""
    found = []
    for run, places in zip(runs_of(views), placed(views), strict=True):
        for at in np.flatnonzero((run.steps == step) & (run.rank == rank)):
            own = slice(*run.edges[at : at + 2])
            layer = nullable(places.layer[own], places.layer[own] >= 0)
            columns = [run.ids[own].astype(np.int64), layer, module_names(places.module[own])]
            found.append(pa.table(columns, ["id", "own_layer", "module"]))
    return pa.concat_tables(found)


def modules_of(views: Views, ids: Sequence[int]) -> str:
    """A query for these kernels' `id`, `layer` and `module`, which needs no `rank_modules`."""
    found_ids, layers, modules = [], [], []
    for run, places in zip(runs_of(views), placed(views), strict=True):
        at, first = np.flatnonzero(np.isin(run.ids, ids)), first_layers(views)[run.rank]
        found_ids += run.ids[at].tolist()
        layers += [first + own if own >= 0 else -1 for own in places.layer[at].tolist()]
        modules += [MODULES[code] for code in places.module[at]]
    listed = f"""SELECT unnest({found_ids}::BIGINT[]) AS id,
        unnest({layers}::BIGINT[]) AS own, unnest({modules}::VARCHAR[]) AS module"""
    return f"SELECT id, nullif(own, -1) AS layer, module FROM ({listed})"


def of_steps(run: Run, steps: NDArray[Any]) -> dict[str, Any]:
    """The columns that tell these steps of the run from all others."""
    rank, device = narrow(np.array([[run.rank], [run.device or 0]])).repeat(len(steps), axis=1)
    return {
        "rank": rank,
        "device": None if run.device is None else device,
        "step": nullable(steps, steps != NO_STEP),
    }


def module_names(codes: NDArray[np.integer[Any]]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int8), MODULES, safe=False)
