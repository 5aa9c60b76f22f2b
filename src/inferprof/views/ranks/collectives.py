"""What SQL cannot say of a collective: how exposed it is, how large, and what its link allows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from inferprof.capture.database import on_device
from inferprof.capture.intervals import Coverage, Integers
from inferprof.limits import collectives as links
from inferprof.limits.model import Batch, Model
from inferprof.views import Views
from inferprof.views.ranks.rows import communicating_devices
from inferprof.views.steps.batch_arrays import steps_by_model
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import rank_layouts
from inferprof.views.target.model import served_models


def exposure(views: Views) -> dict[str, Integers]:
    ids, exposed_ns = [], []
    for row in communicating_devices(views):
        timed = f"""start_ns, start_ns + duration_ns AS end_ns FROM kernels
            WHERE {on_device(row["rank"], row["device"])} AND start_ns NOT NULL"""
        calls = views.arrays(f"SELECT id, {timed} AND kind = 'communication' ORDER BY start_ns, id")
        computing = Coverage(**views.arrays(f"SELECT {timed} AND kind = 'compute'"))
        to_ns = np.maximum.accumulate(calls["end_ns"])
        from_ns = calls["start_ns"].copy()
        from_ns[1:] = np.maximum(from_ns[1:], to_ns[:-1])
        ids.append(calls["id"])
        exposed_ns.append(to_ns - from_ns - computing.between(from_ns, to_ns))
    return {"id": np.concatenate(ids), "exposed_ns": np.concatenate(exposed_ns)} if ids else {}


def modelled(views: Views) -> Iterator[dict[str, Any]]:
    models = served_models(views).by_rank if communicating_devices(views) else {}
    for model, steps in steps_by_model(views, models):
        batches, places = steps.sizes()
        for alike in zip(*(_of_step(model, *each) for each in batches), strict=True):
            sizes, first = np.array([round(each.size_bytes) for each in alike]), alike[0]
            yield {
                "rank": steps.rank,
                "step": steps.step,
                "bytes": sizes[places],
                **first._asdict(),
            }


def _of_step(model: Model, batch: Batch, mean: Batch) -> list[links.Collective]:
    expected = [
        each for each in links.step_collectives(model, batch, mean) if each.operation != "send_recv"
    ]
    # A stage receives what the first one sends, and all but the last pass as much on.
    passes = (model.stage > 0) + (model.stage < model.layout.pp - 1)
    expected += (
        each._replace(calls=passes)
        for each in links.step_collectives(replace(model, stage=0), batch)
        if each.operation == "send_recv"
    )
    sizes = Counter(each.operation for each in expected)
    return [each for each in expected if sizes[each.operation] == 1]


def link_limits(views: Views) -> list[dict[str, Any]]:
    rows = views.rows(
        """SELECT DISTINCT rank, operation, group_size, bytes FROM collective_calls
        WHERE bytes NOT NULL AND group_size NOT NULL"""
    )
    for row in rows:
        call = row["operation"], row["bytes"], row["group_size"]
        row["bus_bytes"] = links.bus_bytes(*call)
        if found := chips(views).get(row["rank"]):
            # Only a tensor-parallel group is known to be of neighbours.
            layout = rank_layouts(views)[row["rank"]].layout
            is_tp = row["group_size"] == layout.tp and row["operation"] != "send_recv"
            span = None if is_tp else layout.devices
            row["limit_us"] = links.limit_us(*call, found.chip)
            row["reachable_us"] = links.reachable_us(*call, found.chip, span)
    return rows
